//! The table of AMD's processors, after LLVM's "User Guide for AMDGPU Backend".

/// A GPU, or a generic target that stands for several.
pub(crate) struct Processor {
    pub name: &'static str,
    /// `EF_AMDGPU_MACH`, the low byte of a code object's `e_flags`.
    pub machine: u8,
    /// The generic target whose code this GPU runs too.
    pub generic: Option<&'static str>,
    /// The subset of [`MODES`] that the processor has.
    pub modes: &'static [&'static str],
    /// The most LDS that one kernel may use.
    pub lds_kib: u64,
}

/// The features that a GPU runs with either on or off.
pub(super) const MODES: &[&str] = &["sramecc", "xnack"];
const XNACK: &[&str] = &["xnack"];
const NO_MODES: &[&str] = &[];

/// The LDS size that is assumed for a processor that is newer than the table.
pub(super) const USUAL_LDS_KIB: u64 = 64;

const GFX9: Option<&str> = Some("gfx9-generic");
const GFX9_4: Option<&str> = Some("gfx9-4-generic");
const GFX10_1: Option<&str> = Some("gfx10-1-generic");
const GFX10_3: Option<&str> = Some("gfx10-3-generic");
const GFX11: Option<&str> = Some("gfx11-generic");
const GFX11_7: Option<&str> = Some("gfx11-7-generic");
const GFX12: Option<&str> = Some("gfx12-generic");
const GFX12_5: Option<&str> = Some("gfx12-5-generic");
const GFX13: Option<&str> = Some("gfx13-generic");

pub(super) const PROCESSORS: &[Processor] = &[
    row("gfx600", 0x20, None, NO_MODES, 32),
    row("gfx601", 0x21, None, NO_MODES, 32),
    row("gfx602", 0x3a, None, NO_MODES, 32),
    row("gfx700", 0x22, None, NO_MODES, 64),
    row("gfx701", 0x23, None, NO_MODES, 64),
    row("gfx702", 0x24, None, NO_MODES, 64),
    row("gfx703", 0x25, None, NO_MODES, 64),
    row("gfx704", 0x26, None, NO_MODES, 64),
    row("gfx705", 0x3b, None, NO_MODES, 64),
    row("gfx801", 0x28, None, XNACK, 64),
    row("gfx802", 0x29, None, NO_MODES, 64),
    row("gfx803", 0x2a, None, NO_MODES, 64),
    row("gfx805", 0x3c, None, NO_MODES, 64),
    row("gfx810", 0x2b, None, XNACK, 64),
    row("gfx900", 0x2c, GFX9, XNACK, 64),
    row("gfx902", 0x2d, GFX9, XNACK, 64),
    row("gfx904", 0x2e, GFX9, XNACK, 64),
    row("gfx906", 0x2f, GFX9, MODES, 64),
    row("gfx908", 0x30, None, MODES, 64),
    row("gfx909", 0x31, GFX9, XNACK, 64),
    row("gfx90a", 0x3f, None, MODES, 64),
    row("gfx90c", 0x32, GFX9, XNACK, 64),
    row("gfx940", 0x40, GFX9_4, MODES, 64),
    row("gfx941", 0x4b, GFX9_4, MODES, 64),
    row("gfx942", 0x4c, GFX9_4, MODES, 64),
    row("gfx950", 0x4f, GFX9_4, MODES, 160),
    row("gfx1010", 0x33, GFX10_1, XNACK, 64),
    row("gfx1011", 0x34, GFX10_1, XNACK, 64),
    row("gfx1012", 0x35, GFX10_1, XNACK, 64),
    row("gfx1013", 0x42, GFX10_1, XNACK, 64),
    row("gfx1030", 0x36, GFX10_3, NO_MODES, 64),
    row("gfx1031", 0x37, GFX10_3, NO_MODES, 64),
    row("gfx1032", 0x38, GFX10_3, NO_MODES, 64),
    row("gfx1033", 0x39, GFX10_3, NO_MODES, 64),
    row("gfx1034", 0x3e, GFX10_3, NO_MODES, 64),
    row("gfx1035", 0x3d, GFX10_3, NO_MODES, 64),
    row("gfx1036", 0x45, GFX10_3, NO_MODES, 64),
    row("gfx1100", 0x41, GFX11, NO_MODES, 64),
    row("gfx1101", 0x46, GFX11, NO_MODES, 64),
    row("gfx1102", 0x47, GFX11, NO_MODES, 64),
    row("gfx1103", 0x44, GFX11, NO_MODES, 64),
    row("gfx1150", 0x43, GFX11, NO_MODES, 64),
    row("gfx1151", 0x4a, GFX11, NO_MODES, 64),
    row("gfx1152", 0x55, GFX11, NO_MODES, 64),
    row("gfx1153", 0x58, GFX11, NO_MODES, 64),
    row("gfx1154", 0x57, GFX11, NO_MODES, 64),
    row("gfx1170", 0x5d, GFX11_7, NO_MODES, 64),
    row("gfx1171", 0x5e, GFX11_7, NO_MODES, 64),
    row("gfx1172", 0x5c, GFX11_7, NO_MODES, 64),
    row("gfx1200", 0x48, GFX12, NO_MODES, 64),
    row("gfx1201", 0x4e, GFX12, NO_MODES, 64),
    row("gfx1250", 0x49, GFX12_5, MODES, 320),
    row("gfx1250-strict", 0xeb, None, MODES, 320),
    row("gfx1251", 0x5a, GFX12_5, MODES, 320),
    row("gfx1310", 0x50, GFX13, NO_MODES, 64),
    row("gfx9-generic", 0x51, None, XNACK, 64),
    row("gfx9-4-generic", 0x5f, None, MODES, 64),
    row("gfx10-1-generic", 0x52, None, XNACK, 64),
    row("gfx10-3-generic", 0x53, None, NO_MODES, 64),
    row("gfx11-generic", 0x54, None, NO_MODES, 64),
    row("gfx11-7-generic", 0x62, None, NO_MODES, 64),
    row("gfx12-generic", 0x59, None, NO_MODES, 64),
    row("gfx12-5-generic", 0x5b, None, MODES, 320),
    row("gfx13-generic", 0x63, None, NO_MODES, 64),
];

const fn row(
    name: &'static str,
    machine: u8,
    generic: Option<&'static str>,
    modes: &'static [&'static str],
    lds_kib: u64,
) -> Processor {
    Processor { name, machine, generic, modes, lds_kib }
}

impl Processor {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROCESSORS.iter().find(|processor| processor.name == name)
    }

    pub fn of_machine(machine: u8) -> Option<&'static Self> {
        PROCESSORS.iter().find(|processor| processor.machine == machine)
    }

    pub fn is_generic(&self) -> bool {
        self.name.ends_with("-generic")
    }
}
