//! The command line with which clang has an object or an archive unbundled.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The prefix of the environment variables that change what the bundler does or prints.
const VARIABLES: &[u8] = b"OFFLOAD_BUNDLER_";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum FileType {
    Object,
    Archive,
}

#[derive(Debug)]
pub(in crate::run) struct BundlerCall {
    pub(super) file_type: FileType,
    pub input: PathBuf,
    /// The output file for each target.
    pub outputs: Vec<PathBuf>,
    /// All words that name no file.
    pub options: Vec<OsString>,
}

impl BundlerCall {
    /// Parses a call that unbundles one object or archive. Returns `None` for any other call.
    pub fn parse(words: &[OsString]) -> Option<Self> {
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        let mut options = Vec::new();
        let mut file_type = None;
        for word in words {
            let value = |name: &str| word.as_bytes().strip_prefix(name.as_bytes());
            let path = |name| value(name).map(|path| PathBuf::from(OsStr::from_bytes(path)));
            match word.as_bytes() {
                b"-type=o" => file_type = Some(FileType::Object),
                b"-type=a" => file_type = Some(FileType::Archive),
                b"-unbundle" | b"-allow-missing-bundles" | b"-hip-openmp-compatible" => {}
                _ if value("-targets=").is_some() => {}
                _ => {
                    let list = if value("-input=").is_some() { &mut inputs } else { &mut outputs };
                    list.push(path("-input=").or_else(|| path("-output="))?);
                    continue;
                }
            }
            options.push(word.clone());
        }

        let [input] = <[PathBuf; 1]>::try_from(inputs).ok()?;
        // Standard streams and devices are left to the real bundler.
        let is_plain =
            |path: &PathBuf| path != "-" && path.metadata().map_or(true, |it| it.is_file());
        let is_understood = options.iter().any(|option| option == "-unbundle")
            && [&input].into_iter().chain(&outputs).all(is_plain)
            && !std::env::vars_os().any(|(name, _)| name.as_bytes().starts_with(VARIABLES));
        // The options go into the key of a lesson, which holds only for this number of outputs.
        options.push(outputs.len().to_string().into());
        is_understood.then_some(Self { file_type: file_type?, input, outputs, options })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_unknown_word_anywhere_leaves_the_call_to_the_real_bundler() {
        let known = ["-type=o", "-unbundle", "-targets=a,b", "-input=x", "-output=y", "-output=z"];
        let unknown =
            ["-list", "-type=bc", "-input=w", "-output=-", "-outputs=y,z", "@file", "-verbose"];
        let parse =
            |words: &[&str]| BundlerCall::parse(&Vec::from_iter(words.iter().map(OsString::from)));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut words = known.to_vec();
            random.shuffle(&mut words);
            assert_eq!(parse(&words).unwrap().outputs.len(), 2);
            words.insert(random.usize(..=words.len()), unknown[random.usize(..unknown.len())]);
            assert!(parse(&words).is_none(), "{words:?}");
        }
        assert!(parse(&known[2..]).is_none());
    }
}
