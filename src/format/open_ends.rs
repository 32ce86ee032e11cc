//! The section in which a relink records where its images are cut off from later device code. A
//! device link inlines functions and drops their names, so the images themselves do not tell.
//!
//! Each record is a letter, a symbol and a NUL. Linkers may join such sections or pad them with
//! zeros. A letter that is not known here is from a later release of fatsaw, and is passed over.

pub const SECTION: &str = ".fatsaw.open_ends";

const WEAK_FUNCTION: u8 = b'w';
const INDIRECT_CALL: u8 = b'i';

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OpenEnd<'a> {
    /// A function that the kernels use, and that a strong definition would have replaced.
    WeakFunction(&'a [u8]),
    /// A function that calls through a pointer, which may come from anywhere.
    IndirectCall(&'a [u8]),
}

impl<'a> OpenEnd<'a> {
    pub fn symbol(self) -> &'a [u8] {
        let (Self::WeakFunction(symbol) | Self::IndirectCall(symbol)) = self;
        symbol
    }
}

pub fn write<'a>(ends: impl IntoIterator<Item = OpenEnd<'a>>) -> Vec<u8> {
    let mut section = Vec::new();
    for end in ends {
        let (letter, symbol) = match end {
            OpenEnd::WeakFunction(symbol) => (WEAK_FUNCTION, symbol),
            OpenEnd::IndirectCall(symbol) => (INDIRECT_CALL, symbol),
        };
        section.extend([&[letter], symbol, b"\0"].concat());
    }
    section
}

pub fn read(section: &[u8]) -> impl Iterator<Item = OpenEnd<'_>> {
    section.split(|&byte| byte == 0).filter_map(|record| match record.split_first()? {
        (&WEAK_FUNCTION, symbol) => Some(OpenEnd::WeakFunction(symbol)),
        (&INDIRECT_CALL, symbol) => Some(OpenEnd::IndirectCall(symbol)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_survive_joining_padding_and_unknown_letters() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let name = |_| Vec::from_iter((0..random.usize(..9)).map(|_| random.u8(1..)));
            let names = Vec::from_iter((0..6).map(name));
            let kinds = [OpenEnd::WeakFunction, OpenEnd::IndirectCall];
            let ends = Vec::from_iter(names.iter().map(|name| kinds[random.usize(..2)](name)));
            let (front, back) = ends.split_at(random.usize(..=6));
            let joined = [write(front.to_vec()), b"\0\0?later\0".to_vec(), write(back.to_vec())];
            assert_eq!(Vec::from_iter(read(&joined.concat())), ends);
        }
    }
}
