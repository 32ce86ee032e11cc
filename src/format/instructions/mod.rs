//! The addresses that host machine code uses. A linked file has no relocations left that name them.

pub mod aarch64;
pub mod x86_64;

use super::elf::abi;

/// Returns the addresses that a function uses for certain, as pairs of an instruction's offset and
/// an address. `code` is the function at `address`. In a file that `is_fixed`, which means loaded
/// at a fixed address, constants may be addresses too.
///
/// Returns `None` for a machine other than x86-64 and AArch64, or if x86-64 code has an invalid
/// instruction.
pub fn addresses(
    machine: abi::Machine,
    code: &[u8],
    address: u64,
    is_fixed: bool,
) -> Option<Vec<(u64, u64)>> {
    match machine {
        abi::EM_X86_64 => x86_64::addresses(code, address, is_fixed),
        abi::EM_AARCH64 => Some(aarch64::addresses(code, address)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bytes_make_a_decoder_panic() {
        let mut random = fastrand::Rng::with_seed(6);
        for round in 0..5000 {
            let code: Vec<u8> = (0..round % 40).map(|_| random.u8(..)).collect();
            assert!(x86_64::calls(&code).iter().all(|call| call.range.end <= code.len() as u64));
            x86_64::jump_slot(&code, random.u64(..));
            let bases = x86_64::Bases { is_fixed: true, table: Some(random.u64(..)) };
            let mut check = |offset, _, _| assert!(offset < code.len());
            x86_64::possible_addresses(&code, random.u64(..), bases, &mut check);
            aarch64::possible_addresses(&code, random.u64(..), &mut check);
            for machine in [abi::EM_X86_64, abi::EM_AARCH64] {
                let found = addresses(machine, &code, random.u64(..), true).unwrap_or_default();
                assert!(found.len() <= code.len());
            }
        }
    }
}
