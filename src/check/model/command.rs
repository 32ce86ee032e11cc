//! What is known of the command that does a link.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::part::{FileId, LinkInput, LinkInputId};
use crate::check::command::line::{DeviceLink, FileNaming, Line};
use crate::check::command::log::Log;
use crate::check::{Code, Options};
use crate::naming::Role;

/// One place where a link line names a file. A file may be named more than once.
#[derive(Clone, Copy)]
pub(in crate::check) struct FileMention {
    pub file: FileId,
    pub is_whole: bool,
    /// Files with the same number are searched repeatedly, as after `--start-group`.
    pub group: usize,
    pub named: FileNaming,
}

/// The facts about a link's command. The default value stands for an unknown command.
#[derive(Default)]
pub(in crate::check) struct LinkCommand {
    /// The link makes a program or a shared library from these objects, so that no later link can
    /// serve them.
    pub is_final: bool,
    /// No input is left out.
    pub is_complete: bool,
    /// The inputs are just the files that a log names.
    pub has_only_logged_inputs: bool,
    /// The command or its log shows that the link includes a device link.
    pub links_device_code: bool,
    /// The kind of device link, if that is known.
    pub device_link: Option<DeviceLink>,
    /// The GPUs are known, from the link's options or from the user.
    pub has_targets: bool,
    /// The command's options make clang 22 look for device code in archives.
    pub asks_archives: bool,
    /// The files that the link line names, in order.
    pub mentions: Vec<FileMention>,
    /// The wrappers that members of their own archive need, and that the linker leaves out because
    /// another file defines the same names. These wrappers still count as part of the link's scope.
    pub shadowed: HashSet<LinkInputId>,
    last_naming: HashMap<FileId, FileNaming>,
    whole_archives: HashSet<FileId>,
    mention_counts: HashMap<FileId, usize>,
}

impl LinkCommand {
    /// Infers the facts for `verify`, which has no command. If an object defines `main`, the
    /// objects are taken for a whole program.
    pub fn of_unknown_link(objects: &[&LinkInput<'_>], options: &Options) -> Self {
        let has_main = objects.iter().any(|part| !part.is_in_archive() && part.defines(b"main"));
        let has_targets =
            !options.required_targets.is_empty() || !options.selection.targets.is_empty();
        Self {
            is_final: has_main,
            is_complete: has_main,
            has_targets,
            asks_archives: has_targets,
            ..Self::default()
        }
    }

    pub fn of_link(
        line: &Line,
        log: &Log,
        mentions: Vec<FileMention>,
        has_only_logged_inputs: bool,
        options: &Options,
    ) -> Self {
        let asks_for_no_device_link =
            matches!(line.device_link, Some(DeviceLink::Absent | DeviceLink::HipWithoutRdc));
        let log_shows_device_link =
            log.is_of_device_link || !log.errors_of(Code::StaleDeviceCode).is_empty();

        // Beside a log, users often give the inputs without their options. Then the absence of a
        // device link counts only if the log shows that a device link is missing.
        let log_misses_device_link =
            log.undefined_symbols().any(|symbol| Role::of(symbol.as_bytes()).is_some());
        let mut device_link = line.device_link;
        if device_link == Some(DeviceLink::Absent) && log.has_failed() && !log_misses_device_link {
            device_link = None;
        }

        // After `ld -r`, the device link is left to a later command.
        let is_partial_host_link = line.is_partial && line.device_link == Some(DeviceLink::Absent);
        if is_partial_host_link {
            device_link = None;
        }

        let whole_archives = mentions.iter().filter(|mention| mention.is_whole);
        Self {
            is_final: !has_only_logged_inputs && !is_partial_host_link,
            is_complete: !has_only_logged_inputs && !line.is_incomplete && !is_partial_host_link,
            has_only_logged_inputs,
            links_device_code: !asks_for_no_device_link || log_shows_device_link,
            device_link,
            has_targets: !options.required_targets.is_empty() || !line.targets.is_empty(),
            asks_archives: line.asks_archives,
            shadowed: HashSet::new(),
            last_naming: mentions.iter().map(|mention| (mention.file, mention.named)).collect(),
            whole_archives: whole_archives.map(|mention| mention.file).collect(),
            mention_counts: mentions.iter().counts_by(|mention| mention.file),
            mentions,
        }
    }

    pub fn naming_of(&self, part: &LinkInput<'_>) -> Option<FileNaming> {
        self.last_naming.get(&part.file).copied()
    }

    pub fn mention_count(&self, part: &LinkInput<'_>) -> usize {
        self.mention_counts.get(&part.file).copied().unwrap_or(0)
    }

    /// Whether the linker takes `part` even if nothing refers to it.
    pub fn takes_unasked(&self, part: &LinkInput<'_>) -> bool {
        !part.is_in_archive() || self.whole_archives.contains(&part.file)
    }
}
