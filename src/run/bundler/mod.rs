//! Stands in for clang-offload-bundler, which the old driver starts twice for each object of a
//! link.
//!
//! Which bundle serves which target differs between versions, and between vendors. So the stand-in
//! has no such rule of its own. The real bundler does the first call for each combination of ids,
//! and the stand-in works out which bundle went into which output: the *lesson*. The stand-in keeps
//! the lesson only if it can write the very same bytes, and then serves later calls with the same
//! ids by itself.
//!
//! Lessons are kept in the cache. The real bundler does all calls while the cache is off, and
//! always bundles, and reads compressed bundles, thin archives and objects that `ld -r` or GNU
//! objcopy has rewritten.

mod archive;
mod call;
mod object;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::archive::BundledArchive;
pub(super) use self::call::BundlerCall;
use self::call::FileType;
use self::object::BundledObject;
use super::real_tool;
use super::settings::RunSettings;
use super::stand_in::Invocation;
use crate::device_link::Cache;
use crate::format::bytes::Rope;
use crate::input::FileData;
use crate::interrupt::mappings;
use crate::output::Staged;
use crate::{Result, output};

pub(super) const NAME: &str = "clang-offload-bundler";

/// What a stand-in has done about a call of the bundler.
pub enum BundlerOutcome {
    /// The outputs are written.
    Served,
    /// The real bundler has run, and ended with this status.
    Ran(ExitStatus),
    /// The real bundler has to run.
    Declined,
}

/// An input of the bundler that fatsaw has taken apart.
trait BundlerInput {
    type Lesson: Serialize + DeserializeOwned;

    /// Returns the bundle ids, which together with the targets decide what the real bundler does.
    fn ids(&self) -> Vec<&[u8]>;
    /// Infers what the real bundler seems to have done to get `outputs`.
    fn guess_lesson(&self, outputs: &[FileData]) -> Option<Self::Lesson>;
    fn unbundle(&self, lesson: &Self::Lesson) -> Option<Vec<Rope<'_>>>;
}

impl Invocation {
    /// Serves a call of the bundler, or learns from the real one. `settings` is called only for a
    /// call that fatsaw understands.
    pub fn unbundle(&self, settings: impl FnOnce() -> Result<RunSettings>) -> BundlerOutcome {
        let attempt = std::panic::AssertUnwindSafe(|| {
            let call = BundlerCall::parse(&self.arguments)?;
            let settings = settings().ok()?;
            let cache = Cache::new(settings.cache_dir.as_ref()?, settings.cache_size);
            let input = FileData::of(&call.input).ok()?;
            match call.file_type {
                FileType::Object => {
                    self.serve_or_learn(&call, &BundledObject::read(&input)?, &cache)
                }
                FileType::Archive => {
                    self.serve_or_learn(&call, &BundledArchive::read(&input)?, &cache)
                }
            }
        });
        std::panic::catch_unwind(attempt).ok().flatten().unwrap_or(BundlerOutcome::Declined)
    }

    fn serve_or_learn(
        &self,
        call: &BundlerCall,
        input: &impl BundlerInput,
        cache: &Cache,
    ) -> Option<BundlerOutcome> {
        let key = lesson_key(&self.tool, &call.options, &input.ids())?;
        if let Some(lesson) = cache.recall(&key) {
            write(&call.outputs, &input.unbundle(&lesson)?).ok()?;
            return Some(BundlerOutcome::Served);
        }

        let status = self.command().run_in_foreground(&[]).ok()?;
        if status.success()
            && let Some(lesson) = lesson_from(input, &call.outputs)
        {
            cache.remember(&key, &lesson);
        }
        Some(BundlerOutcome::Ran(status))
    }
}

fn lesson_from<B: BundlerInput>(input: &B, paths: &[PathBuf]) -> Option<B::Lesson> {
    let outputs: Vec<FileData> =
        paths.iter().map(|path| FileData::of(path).ok()).collect::<Option<_>>()?;
    let lesson = input.guess_lesson(&outputs)?;
    let own = input.unbundle(&lesson)?;
    let is_same = own.iter().map(Rope::to_vec).eq(outputs.iter().map(|output| &output[..]));
    (is_same && mappings::check_unchanged().is_ok()).then_some(lesson)
}

/// Returns the cache key of a lesson. The bundler runs llvm-objcopy to write the host object, so
/// the key covers both programs.
fn lesson_key(bundler: &Path, options: &[OsString], ids: &[&[u8]]) -> Option<blake3::Hash> {
    let bundler = bundler.canonicalize().ok()?;
    let stamps = [bundler.with_file_name("llvm-objcopy"), bundler].map(|it| real_tool::stamp(&it));
    Some(blake3::hash(format!("lesson {stamps:?} {options:?} {ids:?}").as_bytes()))
}

fn write(paths: &[PathBuf], outputs: &[Rope<'_>]) -> Result<()> {
    let staged = paths.iter().zip(outputs).map(|(path, data)| Staged::write(path, data, None));
    output::commit(&staged.collect::<Result<Vec<_>>>()?)
}
