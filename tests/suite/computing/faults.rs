//! The differential test must be able to fail. These tests put in the faults that it is there to
//! find, after showing that the same program passes without them.

use goblin::elf::Elf;
use goblin::elf::reloc::reloc64::SIZEOF_RELA;

use super::*;

/// Positions in a kernel descriptor.
const GROUP_SEGMENT_FIXED_SIZE: usize = 0;
const PRIVATE_SEGMENT_FIXED_SIZE: usize = 4;
const COMPUTE_PGM_RSRC1: usize = 48;
const GRANULATED_WORKITEM_VGPR_COUNT: u8 = 0x3f;
/// The position of the type in an `Elf64_Rela`.
const R_TYPE: usize = 8;
const R_AMDGPU_NONE: u8 = 0;

/// A program that was relinked in pieces and computes `expected`.
struct Subject {
    batch: Batch,
    expected: Vec<String>,
}

impl Subject {
    fn new() -> Self {
        let batch = Batch::new(2..3, 22, Driver::Old);
        let expected = batch.on_host();
        batch.compile("");
        assert!(batch.relink(IN_PIECES).pieces > 1);
        assert_eq!(batch.check(&expected), Ok(()));
        Self { batch, expected }
    }

    /// Lets `damage` change the code object inside the program, and returns the test's complaint.
    #[track_caller]
    fn complaint_after(&self, damage: impl Fn(&Elf<'_>, &mut [u8])) -> String {
        let sandbox = &self.batch.sandbox;
        sandbox.program().env("RECORDER_DUMP", sandbox.path("")).succeeds();
        let image = sandbox.read("0-gfx1100.co");
        let program = sandbox.read("program");
        let start = memchr::memmem::find(&program, &image).unwrap();

        let mut damaged = program.clone();
        damage(&elf::parse(&image), &mut damaged[start..][..image.len()]);
        self.install(&damaged);
        let verdict = self.batch.check(&self.expected);
        self.install(&program);
        verdict.expect_err("the damage went unnoticed")
    }

    /// A child writes the program, since a descriptor of ours could leak into another test's fork.
    fn install(&self, program: &[u8]) {
        self.batch.sandbox.write("staged", program);
        self.batch.sandbox.run("install staged program");
    }
}

/// The file offset of each kernel descriptor.
fn descriptors(elf: &Elf<'_>) -> Vec<usize> {
    let mut offsets = Vec::new();
    for symbol in &elf.dynsyms {
        if elf.dynstrtab[symbol.st_name].ends_with(".kd") {
            let section = &elf.section_headers[symbol.st_shndx];
            offsets.push((symbol.st_value - section.sh_addr + section.sh_offset) as usize);
        }
    }
    offsets
}

/// Halves a 32-bit field of every kernel descriptor.
fn halve(elf: &Elf<'_>, image: &mut [u8], field: usize) {
    for descriptor in descriptors(elf) {
        let bytes = image[descriptor + field..].first_chunk_mut().unwrap();
        *bytes = (u32::from_le_bytes(*bytes) / 2).to_le_bytes();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_lowered_budget_is_caught() {
    let subject = Subject::new();
    let complaint = subject.complaint_after(|elf, image| {
        for descriptor in descriptors(elf) {
            if image[descriptor + COMPUTE_PGM_RSRC1] & GRANULATED_WORKITEM_VGPR_COUNT > 0 {
                image[descriptor + COMPUTE_PGM_RSRC1] -= 1;
            }
        }
    });
    assert_mentions(&complaint, &["past the budget", "VGPRs"]);

    let complaint =
        subject.complaint_after(|elf, image| halve(elf, image, PRIVATE_SEGMENT_FIXED_SIZE));
    assert_mentions(&complaint, &["past the budget", "scratch"]);

    let complaint =
        subject.complaint_after(|elf, image| halve(elf, image, GROUP_SEGMENT_FIXED_SIZE));
    assert_mentions(&complaint, &["past the budget", "LDS"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_duplicated_variable_is_caught() {
    let Subject { batch, expected } = Subject::new();
    batch.compile("-DONE_COPY=static");
    batch.relink(IN_PIECES);
    assert_mentions(&batch.check(&expected).unwrap_err(), &["wrong numbers"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn dropped_relocations_are_caught() {
    let complaint = Subject::new().complaint_after(|elf, image| {
        let mut sections = elf.section_headers.iter();
        let table = sections.find(|section| &elf.shdr_strtab[section.sh_name] == ".rela.dyn");
        for relocation in image[table.unwrap().file_range().unwrap()].chunks_mut(SIZEOF_RELA) {
            relocation[R_TYPE] = R_AMDGPU_NONE;
        }
    });
    assert_mentions(&complaint, &["outside known memory"]);
}
