//! The registers and the stack that an AMD kernel reserves. An object states them twice: in the
//! kernel's descriptor, which the GPU reads, and in the metadata note, which the runtime reads.

use std::collections::HashMap;

use super::code_object_notes::{self, KernelFields};
use super::elf::{Elf, Home};
use super::kernels::DESCRIPTOR_SUFFIX;
use super::message_pack::{self, Token, TokenReader};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::text::{demangle, show};

const DESCRIPTOR_SIZE: usize = 64;

/// Bits of a descriptor, from "Kernel Descriptor" in LLVM's AMDGPUUsage.
struct DescriptorField {
    word_at: usize,
    shift: u32,
    width: u32,
}

const STACK_SIZE: DescriptorField = DescriptorField { word_at: 4, shift: 0, width: 32 };
const ACCUM_OFFSET: DescriptorField = DescriptorField { word_at: 44, shift: 0, width: 6 };
const VGPR_BLOCKS: DescriptorField = DescriptorField { word_at: 48, shift: 0, width: 6 };
const SGPR_BLOCKS: DescriptorField = DescriptorField { word_at: 48, shift: 6, width: 4 };
const HAS_STACK: DescriptorField = DescriptorField { word_at: 52, shift: 0, width: 1 };
const IS_WAVE32: DescriptorField = DescriptorField { word_at: 56, shift: 10, width: 1 };
const HAS_DYNAMIC_STACK: DescriptorField = DescriptorField { word_at: 56, shift: 11, width: 1 };

/// How many VGPRs, and how many AGPRs, an instruction can name.
const MOST_VECTOR_REGISTERS: u64 = 256;
const ACCUM_GRANULE: u64 = 4;
const SGPR_GRANULE: u64 = 8;

/// What a kernel or a function needs for each lane.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LaneNeeds {
    /// The number of VGPRs. This excludes the AGPRs, even where both kinds share one register file.
    pub vgprs: u64,
    pub agprs: u64,
    pub sgprs: u64,
    pub stack: u64,
    /// The stack can grow past `stack`.
    pub has_dynamic_stack: bool,
}

/// How a processor's descriptors count registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RegisterFile {
    /// AGPRs, if there are any, have a file of their own with as many registers as that of VGPRs.
    Separate,
    /// AGPRs follow the VGPRs in one file.
    Unified,
    /// There are no AGPRs, and each wave gets all SGPRs.
    Rdna,
}

impl RegisterFile {
    /// Returns the register file of `processor`. Only processors on which the tests have checked
    /// patched descriptors are listed.
    pub fn of(processor: &str) -> Option<Self> {
        Some(match processor {
            "gfx906" | "gfx908" => Self::Separate,
            "gfx90a" | "gfx942" | "gfx950" => Self::Unified,
            "gfx1030" | "gfx1100" | "gfx1101" | "gfx1102" | "gfx1200" | "gfx1201" => Self::Rdna,
            _ => return None,
        })
    }

    /// Returns the note's `.vgpr_count`, which covers the AGPRs too.
    fn total(self, needs: LaneNeeds) -> u64 {
        if self == Self::Unified && needs.agprs > 0 {
            needs.vgprs.next_multiple_of(ACCUM_GRANULE) + needs.agprs
        } else {
            needs.vgprs.max(needs.agprs)
        }
    }

    /// Returns what the note of `object` says that each kernel needs.
    pub fn read(self, object: &[u8]) -> Result<HashMap<Vec<u8>, LaneNeeds>> {
        let mut all = HashMap::new();
        code_object_notes::edit_kernels(&mut Elf::parse(object)?, &mut |kernel| {
            let total = number(kernel, b".vgpr_count")?;
            let has_agprs = kernel.contains_key(&b".agpr_count"[..]);
            let agprs = if has_agprs { number(kernel, b".agpr_count")? } else { 0 };
            let needs = LaneNeeds {
                vgprs: if self == Self::Unified { total.saturating_sub(agprs) } else { total },
                agprs,
                sgprs: number(kernel, b".sgpr_count")?,
                stack: number(kernel, b".private_segment_fixed_size")?,
                has_dynamic_stack: token(kernel, b".uses_dynamic_stack")? == Token::Boolean(true),
            };
            all.insert(name_of(kernel)?.to_vec(), needs);
            Ok(true)
        })?;
        Ok(all)
    }

    /// Makes each kernel of the relocatable `object` reserve what `all` says. A kernel that `all`
    /// lacks is dropped from the note.
    pub fn write(self, object: &mut Elf<'_>, all: &HashMap<Vec<u8>, LaneNeeds>) -> Result<()> {
        let mut unpatched = all.len();
        for symbol in object.symbols()? {
            let Some(name) = symbol.name.strip_suffix(DESCRIPTOR_SUFFIX) else { continue };
            let (Some(&needs), Home::Section(home)) = (all.get(name), symbol.home) else {
                continue;
            };
            let section = object.sections.get_mut(home).map(|it| it.data.to_mut());
            let descriptor =
                section.and_then(|it| it.get_mut(symbol.value as usize..)?.first_chunk_mut());
            let descriptor = descriptor.ok_or_else(|| error!("a descriptor is cut short"))?;
            self.patch_descriptor(descriptor, needs).within(|| demangle(name))?;
            unpatched = unpatched.wrapping_sub(1);
        }
        if unpatched != 0 {
            bail!("not every kernel has one descriptor");
        }

        code_object_notes::edit_kernels(object, &mut |kernel| {
            let Some(&needs) = all.get(name_of(kernel)?) else { return Ok(false) };
            for (&key, value) in kernel {
                *value = match key {
                    b".vgpr_count" => message_pack::number(self.total(needs)),
                    b".agpr_count" => message_pack::number(needs.agprs),
                    b".sgpr_count" => message_pack::number(needs.sgprs),
                    b".private_segment_fixed_size" => message_pack::number(needs.stack),
                    b".uses_dynamic_stack" => message_pack::boolean(needs.has_dynamic_stack),
                    _ => continue,
                };
            }
            Ok(true)
        })
    }

    fn patch_descriptor(
        self,
        descriptor: &mut [u8; DESCRIPTOR_SIZE],
        needs: LaneNeeds,
    ) -> Result<()> {
        if needs.vgprs.max(needs.agprs) > MOST_VECTOR_REGISTERS {
            bail!("it needs more registers than the GPU has");
        }
        // Setting `HAS_STACK` would move the registers in which the kernel gets its arguments.
        if (needs.stack > 0 || needs.has_dynamic_stack) && HAS_STACK.get(descriptor) == 0 {
            bail!("it was compiled without a stack, and needs one");
        }

        let has_large_blocks = self == Self::Unified || IS_WAVE32.get(descriptor) == 1;
        VGPR_BLOCKS.raise(descriptor, self.total(needs), if has_large_blocks { 8 } else { 4 })?;
        if self == Self::Unified {
            ACCUM_OFFSET.raise(descriptor, needs.vgprs, ACCUM_GRANULE)?;
        }
        if self != Self::Rdna {
            SGPR_BLOCKS.raise(descriptor, needs.sgprs, SGPR_GRANULE)?;
        }
        STACK_SIZE.set(descriptor, needs.stack)?;
        HAS_DYNAMIC_STACK.set(descriptor, needs.has_dynamic_stack.into())
    }
}

impl DescriptorField {
    fn mask(&self) -> u64 {
        (1 << self.width) - 1
    }

    fn word(&self, descriptor: &[u8; DESCRIPTOR_SIZE]) -> u64 {
        u32::from_le_bytes(descriptor.as_chunks().0[self.word_at / 4]).into()
    }

    fn get(&self, descriptor: &[u8; DESCRIPTOR_SIZE]) -> u64 {
        self.word(descriptor) >> self.shift & self.mask()
    }

    fn set(&self, descriptor: &mut [u8; DESCRIPTOR_SIZE], value: u64) -> Result<()> {
        if value > self.mask() {
            bail!("its register count or stack size does not fit into a kernel descriptor");
        }
        let word = self.word(descriptor) & !(self.mask() << self.shift) | value << self.shift;
        descriptor.as_chunks_mut().0[self.word_at / 4] = (word as u32).to_le_bytes();
        Ok(())
    }

    /// Raises the field to cover `count` registers in blocks of `block`. The field holds the number
    /// of blocks minus 1. It is never lowered, since LLVM may have asked for more to limit the
    /// occupancy.
    fn raise(&self, descriptor: &mut [u8; DESCRIPTOR_SIZE], count: u64, block: u64) -> Result<()> {
        self.set(descriptor, self.get(descriptor).max(count.div_ceil(block).saturating_sub(1)))
    }
}

fn token<'k>(kernel: &'k KernelFields<'_>, key: &[u8]) -> Result<Token<'k>> {
    TokenReader::new(kernel.get(key).ok_or_else(|| error!("a kernel has no {}", show(key)))?)
        .token()
}

fn number(kernel: &KernelFields<'_>, key: &[u8]) -> Result<u64> {
    match token(kernel, key)? {
        Token::Number(number) if number <= u32::MAX.into() => Ok(number),
        _ => bail!("a kernel's {} is not a valid count", show(key)),
    }
}

fn name_of<'k>(kernel: &'k KernelFields<'_>) -> Result<&'k [u8]> {
    let Token::Text(symbol) = token(kernel, b".symbol")? else { bail!("a kernel has no symbol") };
    Ok(symbol.strip_suffix(DESCRIPTOR_SUFFIX).unwrap_or(symbol))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_makes_just_enough_room_and_changes_no_other_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let needs = LaneNeeds {
                vgprs: random.u64(1..=256),
                agprs: random.u64(..=256),
                sgprs: random.u64(1..=108),
                stack: random.u64(..1 << 18),
                has_dynamic_stack: random.bool(),
            };
            let fields = [VGPR_BLOCKS, ACCUM_OFFSET, SGPR_BLOCKS, STACK_SIZE, HAS_DYNAMIC_STACK];
            let clear =
                |descriptor: &mut _| fields.iter().for_each(|it| it.set(descriptor, 0).unwrap());
            let mut before = [0; DESCRIPTOR_SIZE];
            random.fill(&mut before);
            clear(&mut before);
            HAS_STACK.set(&mut before, 1).unwrap();

            let mut after = before;
            RegisterFile::Unified.patch_descriptor(&mut after, needs).unwrap();
            let [blocks, offset, sgpr_blocks, stack, is_dynamic] =
                fields.each_ref().map(|it| it.get(&after));
            let first_agpr = 4 * (offset + 1);
            assert!((needs.vgprs..needs.vgprs + 4).contains(&first_agpr));
            assert_eq!(8 * (blocks + 1), (first_agpr + needs.agprs).next_multiple_of(8));
            assert_eq!(8 * (sgpr_blocks + 1), needs.sgprs.next_multiple_of(8));
            assert_eq!((stack, is_dynamic == 1), (needs.stack, needs.has_dynamic_stack));
            clear(&mut after);
            assert_eq!(after, before);
        }
    }

    #[test]
    fn needs_that_a_descriptor_cannot_state_are_refused() {
        let fine = LaneNeeds::default();
        for needs in [
            LaneNeeds { vgprs: 257, ..fine },
            LaneNeeds { sgprs: 129, ..fine },
            LaneNeeds { stack: 4, ..fine },
        ] {
            assert!(
                RegisterFile::Unified.patch_descriptor(&mut [0; DESCRIPTOR_SIZE], needs).is_err()
            );
        }
    }
}
