//! The operands of x86-64 instructions that are addresses, and the constant arguments of calls.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

/// The registers of the fifth and the sixth argument, which hold a variable's size when it is
/// registered.
const FIFTH_ARGUMENT: Register = Register::R8;
const SIXTH_ARGUMENT: Register = Register::R9;

/// The base addresses to which an immediate operand may be relative.
#[derive(Clone, Copy)]
pub struct Bases {
    /// The file is loaded at a fixed address, so that a plain number may be an address.
    pub is_fixed: bool,
    /// The global offset table, for the medium and large code models.
    pub table: Option<u64>,
}

/// The constant values of those arguments of a call that can hold a variable's size.
#[derive(Clone, Copy, Default)]
pub struct Constants {
    pub fifth: Option<u64>,
    pub sixth: Option<u64>,
}

pub struct CallSite {
    /// The bytes of the instruction within its function.
    pub range: Range<u64>,
    pub constants: Constants,
}

/// Returns the offset of each instruction in `code`, and the instruction. A byte that starts no
/// instruction gives an invalid instruction, and decoding goes on with the next byte.
fn decode(code: &[u8], address: u64) -> impl Iterator<Item = (usize, Instruction)> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut next = 0;
    std::iter::from_fn(move || {
        let offset = next;
        if offset >= code.len() || decoder.set_position(offset).is_err() {
            return None;
        }
        decoder.set_ip(address.wrapping_add(offset as u64));
        let instruction = decoder.decode();
        next += if instruction.is_invalid() { 1 } else { instruction.len() };
        Some((offset, instruction))
    })
}

/// Returns the address of a memory operand that is relative to the instruction pointer.
fn relative_operand(instruction: &Instruction) -> Option<u64> {
    if !instruction.is_ip_rel_memory_operand() {
        return None;
    }
    Some(instruction.ip_rel_memory_address())
}

/// Returns the register into which an instruction moves a constant, and that constant.
fn loaded_constant(instruction: &Instruction) -> Option<(Register, u64)> {
    if instruction.mnemonic() != Mnemonic::Mov || instruction.op0_register().size() < 4 {
        return None;
    }
    Some((instruction.op0_register().full_register(), instruction.try_immediate(1).ok()?))
}

/// Whether the instruction is a call, or a jump that may be a tail call.
fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
        || matches!(instruction.code(), Code::Jmp_rel32_64 | Code::Jmp_rm64)
}

/// See [`super::addresses`].
pub(super) fn addresses(code: &[u8], address: u64, is_fixed: bool) -> Option<Vec<(u64, u64)>> {
    let mut found = Vec::new();
    for (offset, instruction) in decode(code, address) {
        if instruction.is_invalid() {
            return None;
        }
        let offset = offset as u64;
        if let Some(used) = relative_operand(&instruction) {
            found.push((offset, used));
        } else if is_call(&instruction) && instruction.op0_kind() == OpKind::NearBranch64 {
            found.push((offset, instruction.near_branch_target()));
        } else if let Some((register, constant)) = loaded_constant(&instruction)
            && is_fixed
            && ![FIFTH_ARGUMENT, SIXTH_ARGUMENT].contains(&register)
        {
            found.push((offset, constant));
        }
    }
    Some(found)
}

/// Returns the calls of a function, up to its first invalid instruction.
pub fn calls(code: &[u8]) -> Vec<CallSite> {
    let mut calls = Vec::new();
    let mut constants = Constants::default();
    for (_, instruction) in decode(code, 0).take_while(|(_, it)| !it.is_invalid()) {
        if is_call(&instruction) {
            let range = instruction.ip()..instruction.next_ip();
            calls.push(CallSite { range, constants: std::mem::take(&mut constants) });
        } else {
            track(&instruction, FIFTH_ARGUMENT, &mut constants.fifth);
            track(&instruction, SIXTH_ARGUMENT, &mut constants.sixth);
        }
    }
    calls
}

/// Updates the constant `value` of `register`. Any instruction that names the register may change
/// the value.
fn track(instruction: &Instruction, register: Register, value: &mut Option<u64>) {
    let mut operands = 0..instruction.op_count();
    if operands.any(|operand| instruction.op_register(operand).full_register() == register) {
        *value = loaded_constant(instruction).map(|(_, constant)| constant);
    }
}

/// Returns the address of the slot through which an entry of the procedure linkage table jumps.
pub fn jump_slot(entry: &[u8], address: u64) -> Option<u64> {
    let (_, jump) = decode(entry, address).find(|(_, it)| it.is_invalid() || is_call(it))?;
    relative_operand(&jump)
}

/// Calls `report` for every number that `code` may use as an address, with the instruction's
/// offset, the address, and whether the number looks like something else. Edits are safe only if
/// this misses no address.
pub fn possible_addresses(
    code: &[u8],
    address: u64,
    bases: Bases,
    report: &mut impl FnMut(usize, u64, bool),
) {
    for (offset, instruction) in decode(code, address) {
        if let Some(used) = relative_operand(&instruction) {
            report(offset, used, false);
        } else if bases.is_fixed && instruction.memory_displ_size() >= 4 {
            let used = instruction.memory_displacement64();
            report(offset, used, looks_like_size_or_mask(used));
        }

        if let Some(constant) = moved_constant(&instruction) {
            if bases.is_fixed {
                report(offset, constant, looks_like_size_or_mask(constant));
            }
            if let Some(table) = bases.table
                && instruction.op1_kind() == OpKind::Immediate64
            {
                report(offset, table.wrapping_add(constant), looks_like_size_or_mask(constant));
            }
        }
    }
    report_undecoded_addresses(code, address, bases, report);
}

fn moved_constant(instruction: &Instruction) -> Option<u64> {
    let operand = match instruction.mnemonic() {
        Mnemonic::Push => 0,
        Mnemonic::Mov => 1,
        _ => return None,
    };
    match instruction.op_kind(operand) {
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
            Some(instruction.immediate(operand))
        }
        _ => None,
    }
}

fn looks_like_size_or_mask(number: u64) -> bool {
    matches!(number as u16, 0 | u16::MAX)
}

/// Reports the addresses that decoding may miss, since data between functions throws a decoder off
/// for an instruction or two. All bytes that look like a RIP-relative `lea` count. In a file that
/// is loaded at a fixed address, so does every run of four bytes.
fn report_undecoded_addresses(
    code: &[u8],
    address: u64,
    bases: Bases,
    report: &mut impl FnMut(usize, u64, bool),
) {
    const LEA_OPCODE: u8 = 0x8d;
    const MODRM_WITHOUT_REGISTER: u8 = 0xc7;
    const MODRM_RELATIVE: u8 = 0x05;
    const LEA_SIZE: usize = 6;

    for offset in memchr::memchr_iter(LEA_OPCODE, code) {
        if let Some(&[_, modrm, ref distance @ ..]) = code[offset..].first_chunk::<LEA_SIZE>()
            && modrm & MODRM_WITHOUT_REGISTER == MODRM_RELATIVE
        {
            let next = address.wrapping_add((offset + LEA_SIZE) as u64);
            report(offset, next.wrapping_add_signed(i32::from_le_bytes(*distance).into()), true);
        }
    }
    if bases.is_fixed {
        for (offset, &bytes) in code.array_windows().enumerate() {
            report(offset, i32::from_le_bytes(bytes) as u64, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::format::elf::Elf;
    use crate::test_tools::{command, output_of};

    #[test]
    fn a_constant_argument_lasts_until_its_register_is_used_or_a_call_is_made() {
        let mov_16_to_r8d = b"\x41\xb8\x10\0\0\0".as_slice();
        let mov_4_to_r9 = b"\x49\xc7\xc1\x04\0\0\0".as_slice();
        let add_rax_to_r8 = b"\x49\x01\xc0".as_slice();
        let call = b"\xe8\0\0\0\0".as_slice();
        let code = [mov_16_to_r8d, mov_4_to_r9, call, call, mov_16_to_r8d, add_rax_to_r8, call];
        let found = calls(&code.concat());
        let constants =
            Vec::from_iter(found.iter().map(|it| (it.constants.fifth, it.constants.sixth)));
        assert_eq!(constants, [(Some(16), Some(4)), (None, None), (None, None)]);
    }

    /// The C library has all that compilers emit, and hand-written vector code.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_relative_operands_are_those_that_objdump_finds() {
        let output = |program: &str, arguments: &[&str]| {
            String::from_utf8(output_of(command(program).args(arguments))).unwrap()
        };
        let path = output("cc", &["-print-file-name=libc.so.6"]);
        let listing = output("objdump", &["-d", "-j", ".text", "--no-show-raw-insn", path.trim()]);
        let mut theirs = BTreeSet::new();
        for line in listing.lines().filter(|line| line.contains("(%rip)")) {
            let (_, comment) = line.split_once("# ").unwrap();
            theirs.insert(u64::from_str_radix(comment.split(' ').next().unwrap(), 16).unwrap());
        }

        let file = std::fs::read(path.trim()).unwrap();
        let elf = Elf::parse(&file).unwrap();
        let text = &elf.sections[elf.section_named(b".text").unwrap()];
        let mut ours = BTreeSet::new();
        let bases = Bases { is_fixed: false, table: None };
        possible_addresses(&text.data, text.header.sh_addr, bases, &mut |_, used, is_doubtful| {
            if !is_doubtful {
                ours.insert(used);
            }
        });
        assert!(theirs.len() > 1000 && ours == theirs);
    }
}
