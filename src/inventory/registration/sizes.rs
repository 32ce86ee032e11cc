//! The sizes with which registration code, as opposed to an entry section, registers variables.
//!
//! The size is an argument of the call, which is read from x86-64 code. On other machines, and
//! where the argument is not a plain constant, the size is taken from the variable's shadow on the
//! host.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use super::registrar::RegisteredSizes;
use super::routines::Routine;
use super::view::{Referent, View};
use crate::format::elf::{Symbol, abi};
use crate::format::instructions::x86_64::Constants;

/// The suffix of the symbol that holds a HIP managed variable's data. The variable's own symbol is
/// a pointer.
pub(crate) const MANAGED_SUFFIX: &[u8] = b".managed";

pub(super) struct SizeReader<'v, 'e, 'a> {
    view: &'v View<'e, 'a>,
    shadows: OnceCell<Shadows<'e>>,
}

/// The shadows of a file. A compiler gives each device variable a twin on the host, which is called
/// its shadow.
#[derive(Default)]
struct Shadows<'e> {
    /// The size of each host variable, or `None` if variables of one name differ in size.
    sizes: HashMap<&'e [u8], Option<u64>>,
    /// Whether the file uses a sanitizer, which pads variables.
    are_padded: bool,
    /// Whether the file registers managed variables of nvcc, whose shadows are pointers.
    may_be_pointers: bool,
}

impl<'v, 'e, 'a> SizeReader<'v, 'e, 'a> {
    pub fn new(view: &'v View<'e, 'a>) -> Self {
        Self { view, shadows: OnceCell::new() }
    }

    /// Returns the sizes of those `names` that `routine` registers as variables.
    pub fn read(&self, routine: &Routine<'a>, names: &[&'a [u8]]) -> RegisteredSizes<'a> {
        let mut sizes = RegisteredSizes::new();
        let mut understood = HashSet::new();
        let wanted: HashSet<&[u8]> = names.iter().copied().collect();
        for call in &routine.calls {
            let [name] = self.view.registered_names(&call.operands)[..] else { continue };
            if !wanted.contains(name) {
                continue;
            }
            let Some(callee) = call.callee.as_ref().and_then(|it| self.view.callee_name(it)) else {
                continue;
            };
            if callee.ends_with(b"RegisterFunction") {
                understood.insert(name);
            } else if let Some(size) = size_argument(&callee, &call.constants) {
                understood.insert(name);
                // The declaration of an array of unknown length is registered with no size.
                if size == 0 {
                    continue;
                }
                sizes.push((name, size));
                if *callee == *b"__cudaRegisterVar"
                    && let Some(shadow) = self.size_of_nvcc_shadow(&call.operands, name)
                    && shadow != size
                    && !self.shadows().are_padded
                {
                    sizes.push((name, shadow));
                }
            }
        }

        for &name in names.iter().filter(|name| !understood.contains(*name)) {
            sizes.extend(self.size_of_shadow(name).map(|size| (name, size)));
        }
        sizes
    }

    /// Returns the size of nvcc's shadow of `name`. nvcc takes the size argument from its last
    /// compilation for a device, so only the shadow shows the size that host code assumes. Without
    /// rdc the shadow is static, which puts an `L` into its mangled name.
    fn size_of_nvcc_shadow(&self, operands: &[Referent<'a>], name: &[u8]) -> Option<u64> {
        let mut symbols =
            operands.iter().filter_map(|it| self.view.named.get(&it.spot()?).copied());
        let shadow = symbols.find(|symbol| {
            symbol.size > 0
                && (*symbol.name == *as_static(name)
                    || without_static_marks(&symbol.name).eq(without_static_marks(name)))
        });
        match shadow {
            Some(shadow) => Some(shadow.size),
            None => *self.shadows().sizes.get(name)?,
        }
    }

    fn shadows(&self) -> &Shadows<'e> {
        self.shadows.get_or_init(|| Shadows::new(self.view.symbols))
    }

    fn size_of_shadow(&self, name: &[u8]) -> Option<u64> {
        let Shadows { sizes: shadows, are_padded: false, may_be_pointers: false } = self.shadows()
        else {
            return None;
        };
        if let Some(&size) = shadows.get(&*[name, MANAGED_SUFFIX].concat()) {
            return size;
        }

        // Clang adds a suffix to the device's name of a static variable, and nvcc makes every
        // shadow static.
        let stem = name.split(|&byte| byte == b'.').next()?;
        let as_static = as_static(name);
        let mut sizes = [name, stem, &as_static].into_iter().filter_map(|it| shadows.get(it));
        let first = *sizes.next()?;
        if sizes.all(|size| *size == first) { first } else { None }
    }
}

fn as_static(name: &[u8]) -> Vec<u8> {
    [format!("_ZL{}", name.len()).as_bytes(), name].concat()
}

fn without_static_marks(name: &[u8]) -> impl Iterator<Item = &u8> {
    name.iter().filter(|&&byte| byte != b'L')
}

fn size_argument(callee: &[u8], constants: &Constants) -> Option<u64> {
    match callee {
        b"__hipRegisterVar" | b"__cudaRegisterVar" | b"__cudaRegisterManagedVar" => constants.sixth,
        b"__hipRegisterManagedVar" => constants.fifth,
        _ => None,
    }
}

impl<'e> Shadows<'e> {
    fn new(symbols: &'e [Symbol<'_>]) -> Self {
        let mut shadows = Self::default();
        for symbol in symbols {
            let name = &*symbol.name;
            shadows.are_padded |= name.starts_with(b"__asan_") || name.starts_with(b"__hwasan_");
            shadows.may_be_pointers |= name.starts_with(b"__cudaRegisterManagedVar");
            if symbol.kind == abi::STT_OBJECT && symbol.is_defined() && symbol.size > 0 {
                let size = shadows.sizes.entry(name).or_insert(Some(symbol.size));
                if *size != Some(symbol.size) {
                    *size = None;
                }
            }
        }
        shadows
    }
}
