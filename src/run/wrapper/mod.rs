//! Stands in for a clang-linker-wrapper that compiles device bitcode itself, as up to clang 19.
//!
//! The real wrapper runs twice. The first run only merges the modules that it would link. fatsaw
//! compiles that module in pieces, and the second run wraps the image and links the host's code.
//!
//! The wrapper's `--help-hidden` decides whether it is such a wrapper, and not its version, since
//! AMD's releases lie between upstream's.

mod inputs;
mod line;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use self::inputs::WrapperDeviceLink;
pub(super) use self::line::WrapperLine;
use super::in_pieces::{Notify, PieceLinker};
use super::link_line::{LinkLine, LinkLineFile};
use super::outcome::{Decline, FinishedLink, LinkOutcome};
use super::real_tool;
use super::settings::RunSettings;
use super::stand_in::{Invocation, probe_lld};
use crate::Result;
use crate::device_link::{Cache, timed};
use crate::error::{Within, bail};
use crate::interrupt::Temporary;
use crate::text::{show_lines, show_path};
use crate::toolchain::{Command, Runner, children};

pub(super) const NAME: &str = "clang-linker-wrapper";

/// What a linker wrapper can do, as its `--help-hidden` shows. AMD's releases lie between
/// upstream's, so the options tell more than the version.
#[derive(Serialize, Deserialize)]
struct Abilities {
    /// Whether the wrapper leaves bitcode to clang and so to lld, where lld's stand-in sees it.
    calls_device_compiler: bool,
    takes_finished_image: bool,
}

impl Invocation {
    pub(super) fn link_in_wrapper(
        &self,
        words: &[OsString],
        settings: &RunSettings,
        notify: Notify<'_>,
    ) -> std::result::Result<Option<FinishedLink>, LinkOutcome> {
        let start = Instant::now();
        let Some(abilities) = self.abilities(settings).filter(|it| !it.calls_device_compiler)
        else {
            return Ok(None);
        };
        let line = WrapperLine::parse(words);
        let Some(code) = WrapperDeviceLink::in_files(&line.input_files())? else { return Ok(None) };
        if !abilities.takes_finished_image {
            return Err(Decline::OldWrapper.into());
        }
        let options = [code.lld_options(), line.lld_options()?].concat();

        let parent = std::path::absolute(std::env::temp_dir()).within(|| "TMPDIR")?;
        let folder = Temporary::folder_in(&parent, "fatsaw-").within(|| show_path(&parent))?;
        let merged = timed(notify, "merge in the wrapper", || self.merge(&line, folder.path()))?;
        let Some(merged) = merged else { return Ok(None) };

        let inputs = vec![LinkLineFile { path: merged, is_whole: true }];
        let lld = probe_lld(&real_tool::find(OsStr::new("ld.lld"))?)?;
        let linker = PieceLinker { lld, settings, notify, start, can_link_whole: false };
        let mut linked = linker.link(&LinkLine { output: line.output.clone(), inputs, options })?;

        let image = folder.path().join("image");
        std::fs::write(&image, &linked.image).within(|| show_path(&image))?;
        // The wrapper passes all that follows `--` to the host's linker, so this option comes
        // first.
        let wrapping =
            Command::new(&self.tool).with([code.wrapper_option(&image)]).with(&self.arguments);
        linked.status = Some(timed(notify, "link the host", || self.run_uncounted(wrapping))?);
        linked.stats.seconds = start.elapsed().as_secs_f64();
        Ok(Some(linked))
    }

    fn abilities(&self, settings: &RunSettings) -> Option<Abilities> {
        let cache = settings.cache_dir.as_ref().map(|it| Cache::new(it, settings.cache_size));
        let key = blake3::hash(format!("abilities {}", real_tool::stamp(&self.tool)).as_bytes());
        if let Some(known) = cache.as_ref().and_then(|cache| cache.recall(&key)) {
            return Some(known);
        }

        let help = show_lines(&Command::new(&self.tool).with(["--help-hidden"]).ask()?);
        let abilities = Abilities {
            calls_device_compiler: help.contains("--device-compiler"),
            takes_finished_image: help.contains("--override-image"),
        };
        cache.inspect(|cache| cache.remember(&key, &abilities));
        Some(abilities)
    }

    /// Returns the file of the merged module, which is not optimised yet. The wrapper saves that
    /// file in its current folder. Returns `None` if the link takes no archive member with device
    /// code.
    fn merge(&self, line: &WrapperLine, folder: &Path) -> Result<Option<PathBuf>> {
        let command = Command::new(&self.tool).with(line.merging_arguments()).in_folder(folder);
        let finished = Runner::new()?.run(&command, Some(folder))?;
        if !finished.status.success() {
            bail!("the linker wrapper cannot merge the modules:\n{}", show_lines(&finished.output));
        }
        let mut merged = children(folder, "");
        merged.retain(|path| path.as_os_str().as_encoded_bytes().ends_with(b".postlink.bc"));
        if merged.len() > 1 {
            bail!("the linker wrapper left several merged modules");
        }
        Ok(merged.pop())
    }
}
