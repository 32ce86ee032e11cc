//! What a comparison tells its reader, on a terminal and in Markdown alike.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fatsaw::diff::{
    Amount, Change, FileChange, KernelChange, KernelChangeKind, KernelState, ReleaseSummary,
    Report, TargetChange,
};
use fatsaw::text::{count, demangle};

/// An output format for the comparison. Only cells may hold text from the inputs.
pub trait Page {
    fn paragraph(&mut self, text: &str);

    fn most_rows(&self) -> usize;

    fn draw_table<const N: usize>(
        &mut self,
        heading: &str,
        titles: &'static [&'static str],
        rows: impl Iterator<Item = [Cell; N]>,
        left_out: usize,
    );

    /// Draws a table if it has rows. A title that starts with `>` marks a column of numbers. Rows
    /// past the page's limit are counted but never built, since demangling them all would take
    /// long.
    fn table<const N: usize>(
        &mut self,
        heading: &str,
        titles: &'static [&'static str],
        rows: impl ExactSizeIterator<Item = [Cell; N]>,
    ) {
        if rows.len() > 0 {
            let left_out = rows.len().saturating_sub(self.most_rows());
            self.draw_table(heading, titles, rows.take(self.most_rows()), left_out);
        }
    }
}

pub enum Cell {
    /// Text from an input.
    Name(String),
    /// Our own words and numbers.
    Plain(String),
    Bytes(u64),
    /// A change in size, as the old and the new number of bytes.
    Growth(u64, u64),
}

impl Cell {
    /// Returns the cell's text, not yet escaped. `size` formats a number of bytes.
    pub fn text(self, size: impl Fn(u64) -> String) -> String {
        match self {
            Self::Name(text) | Self::Plain(text) => text,
            Self::Bytes(bytes) => size(bytes),
            Self::Growth(old, new) if new > old => format!("+{}", size(new - old)),
            Self::Growth(old, new) if new < old => format!("-{}", size(old - new)),
            Self::Growth(..) => "0".to_owned(),
        }
    }
}

pub fn write(report: &Report, page: &mut impl Page) {
    page.paragraph(&verdict(report));
    page.table(
        "Not compared, since these files could not be read in full",
        &["FILE"],
        report.not_compared.iter().map(|file| [Cell::Name(file.clone())]),
    );
    page.table(
        "Targets",
        &["TARGET", "FORMAT", "CHANGE", ">OLD", ">NEW", ">STORED", ">INFLATED"],
        report.targets.iter().map(target_row),
    );
    page.table(
        "Files",
        &["FILE", "CHANGE", ">OLD", ">NEW", ">STORED", ">INFLATED", "DETAILS"],
        report.files.iter().map(file_row),
    );
    write_kernels(report, page);
    page.table(
        "Device functions whose instructions changed",
        &["FILE", "TARGET"],
        report
            .functions
            .iter()
            .map(|it| [Cell::Name(it.file.clone()), Cell::Name(it.target.clone())]),
    );
    page.table(
        "Compared as one file",
        &["OLD", "NEW"],
        report.renamed.iter().map(|it| [Cell::Name(it.old.clone()), Cell::Name(it.new.clone())]),
    );
    page.paragraph(&caveats(report).join("\n"));
}

fn verdict(report: &Report) -> String {
    let old = report.old.amount;
    let new = report.new.amount;
    let is_all_opened = report.old.unopened.is_empty() && report.new.unopened.is_empty();
    let mut lines = Vec::new();
    if !report.complete {
        lines.push("The comparison is incomplete: some device code could not be read.".to_owned());
    }

    if report.differs {
        lines.push(format!("The device code differs: {}.", counts(report)));
        lines.push(format!("Stored: {}.", sizes(old.stored_size, new.stored_size)));
        lines.push(format!("Inflated: {}.", sizes(old.size, new.size)));
    } else if report.complete && new.images == 0 && is_all_opened {
        lines.push("Neither release has device code.".to_owned());
    } else if report.complete {
        let images = count(new.images, "image");
        let files = count(report.new.files, "file");
        lines.push(format!("Found no difference in {images} of {files}."));
    }

    if let (Some(old), Some(new)) = (report.old.file_size, report.new.file_size)
        && old != new
    {
        lines.push(format!(
            "The whole file, including what is not device code: {}.",
            sizes(old, new)
        ));
    }
    lines.join("\n")
}

fn counts(report: &Report) -> String {
    let mut counts = Vec::new();
    for (change, verb) in [(Change::Removed, "removed"), (Change::Added, "added")] {
        counts.push((formats_by_target(&report.targets, change).len(), "target", verb));
    }
    for change in [Change::Removed, Change::Added, Change::Changed] {
        let files = report.files.iter().filter(|it| it.change == change).count();
        counts.push((files, "file", change.name()));
    }
    let kernels = BTreeSet::from_iter(listed_kernels(report).map(|it| (&it.file, &it.name)));
    counts.push((kernels.len(), "kernel", "affected"));
    counts.push((report.functions.len(), "target", "with changed device functions"));

    counts.retain(|(number, ..)| *number > 0);
    let phrases =
        counts.iter().map(|(number, noun, verb)| format!("{} {verb}", count(*number, noun)));
    Vec::from_iter(phrases).join(", ")
}

/// Returns the formats of each target that has `change`. A target has one row for each format, such
/// as its cubins and its PTX.
fn formats_by_target(rows: &[TargetChange], change: Change) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut formats: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for row in rows.iter().filter(|row| row.change == change) {
        formats.entry(row.target.as_str()).or_default().insert(row.format);
    }
    formats
}

fn sizes(old: u64, new: u64) -> String {
    let before = human_size(old);
    let after = human_size(new);
    if old == new {
        return format!("{after}, as before");
    }
    format!("{before} -> {after} ({})", Cell::Growth(old, new).text(human_size))
}

pub fn human_size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

fn caveats(report: &Report) -> Vec<String> {
    let mut caveats = Vec::new();
    let with_target = report.kernels.iter().filter(|it| it.with_target).count();
    if with_target > 0 {
        caveats.push(format!(
            "Only --json lists the kernels that came or went with a whole file or target \
             ({with_target}, counted for each target)."
        ));
    }

    let sides: [(&str, &ReleaseSummary); 2] = [("old", &report.old), ("new", &report.new)];
    if let Some((name, _)) = sides.iter().find(|(_, side)| side.lacks_kernels) {
        caveats.push(format!(
            "Kernels were not compared: the {name} listing was saved without --kernels."
        ));
    } else if !report.kernels_compared {
        caveats.push("Kernels were not compared, because of --no-kernels.".to_owned());
    } else if sides.iter().any(|(_, side)| side.images_without_machine_code > 0) {
        caveats.push(
            "Kernels in PTX, bitcode and other code that is not compiled yet were not compared."
                .to_owned(),
        );
    }
    if !report.code_compared {
        caveats.push(
            "Instructions are not compared without --code: equal sizes and resources do not prove equal code."
                .to_owned(),
        );
    }
    caveats
}

fn size_cells(old: Amount, new: Amount) -> [Cell; 4] {
    [
        Cell::Bytes(old.stored_size),
        Cell::Bytes(new.stored_size),
        Cell::Growth(old.stored_size, new.stored_size),
        Cell::Growth(old.size, new.size),
    ]
}

fn target_row(target: &TargetChange) -> [Cell; 7] {
    let [old, new, stored, inflated] = size_cells(target.old, target.new);
    let [format, change] = [target.format, target.change.name()].map(|it| Cell::Plain(it.into()));
    [Cell::Name(target.target.clone()), format, change, old, new, stored, inflated]
}

fn file_row(file: &FileChange) -> [Cell; 7] {
    let [old, new, stored, inflated] = size_cells(file.old, file.new);
    let change = Cell::Plain(file.change.name().to_owned());
    [Cell::Name(file.file.clone()), change, old, new, stored, inflated, Cell::Name(details(file))]
}

/// Says what the sums of a file's row do not show.
fn details(file: &FileChange) -> String {
    let mut details = Vec::new();
    for (change, verb) in [(Change::Removed, "lost"), (Change::Added, "gained")] {
        let mut names = Vec::new();
        for (target, formats) in formats_by_target(&file.targets, change) {
            names.push(match Vec::from_iter(formats).as_slice() {
                ["cubin" | "code-object"] => target.to_owned(),
                [format] => format!("{target} {format}"),
                formats => format!("{target} ({})", formats.join(" and ")),
            });
        }
        if !names.is_empty() {
            details.push(format!("{verb} {}", names.join(", ")));
        }
    }

    for property in BTreeSet::from_iter(file.targets.iter().flat_map(|it| &it.properties)) {
        let old = property.old.join("+");
        let new = property.new.join("+");
        details.push(format!("{} {old} -> {new}", property.name.replace('_', " ")));
    }
    if details.is_empty() && file.old.images != file.new.images {
        details.push(format!("images {} -> {}", file.old.images, file.new.images));
    } else if details.is_empty() && file.old.stored_size == file.new.stored_size {
        details.push("bytes moved between images".to_owned());
    }
    details.join("; ")
}

/// Returns the kernel changes to show. The kernels of an added or removed target are left out,
/// since they would bury all others.
fn listed_kernels(report: &Report) -> impl Iterator<Item = &KernelChange> {
    report.kernels.iter().filter(|kernel| !kernel.with_target)
}

fn write_kernels(report: &Report, page: &mut impl Page) {
    let (resources, others): (Vec<_>, Vec<_>) =
        listed_kernels(report).partition(|kernel| kernel.change == KernelChangeKind::Resources);
    page.table(
        "Kernels whose registers, LDS or scratch changed",
        &["FILE", "TARGET", ">REGISTERS", ">SCALAR", ">SHARED", ">SCRATCH", ">CODE", "KERNEL"],
        resources.into_iter().map(resource_row),
    );

    let (rewritten, others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|kernel| kernel.change == KernelChangeKind::Instructions);
    let (resized, come_or_gone): (Vec<_>, Vec<_>) = over_targets(others)
        .into_iter()
        .partition(|kernel| kernel.first.change == KernelChangeKind::CodeSize);
    for (heading, kernels) in [
        ("Kernels that came or went", come_or_gone),
        ("Kernels of which only the code size changed", resized),
        ("Kernels with other instructions of the same size", over_targets(rewritten)),
    ] {
        let titles = &["FILE", "TARGETS", "CHANGE", ">CODE", "KERNEL"];
        page.table(heading, titles, kernels.into_iter().map(KernelOverTargets::row));
    }
}

fn resource_row(kernel: &KernelChange) -> [Cell; 8] {
    let [old_size, new_size] = kernel.code_sizes();
    [
        Cell::Name(kernel.file.clone()),
        Cell::Name(kernel.target.clone()),
        transition(kernel, |it| Some(it.registers)),
        transition(kernel, |it| it.scalar_registers),
        transition(kernel, |it| Some(it.shared)),
        transition(kernel, |it| Some(it.scratch)),
        Cell::Growth(old_size, new_size),
        Cell::Name(demangle(&kernel.name)),
    ]
}

/// Returns `old->new` for a field that has changed, or else its value. The cell has no spaces, so
/// that scripts can count columns.
fn transition(kernel: &KernelChange, field: fn(&KernelState) -> Option<u64>) -> Cell {
    Cell::Plain(match (kernel.old.as_ref().and_then(field), kernel.new.as_ref().and_then(field)) {
        (Some(old), Some(new)) if old != new => format!("{old}->{new}"),
        (old, new) => new.or(old).map(|value| value.to_string()).unwrap_or_default(),
    })
}

/// A kernel that has changed in the same way for several targets.
struct KernelOverTargets<'a> {
    first: &'a KernelChange,
    targets: BTreeSet<&'a str>,
    old_size: u64,
    new_size: u64,
}

fn over_targets(kernels: Vec<&KernelChange>) -> Vec<KernelOverTargets<'_>> {
    let mut merged = Vec::new();
    let mut positions = HashMap::new();
    for kernel in kernels {
        let key = (&kernel.file, &kernel.name, change_in_words(kernel));
        let position = *positions.entry(key).or_insert(merged.len());
        if position == merged.len() {
            let targets = BTreeSet::new();
            merged.push(KernelOverTargets { first: kernel, targets, old_size: 0, new_size: 0 });
        }

        let (sum, [old_size, new_size]) = (&mut merged[position], kernel.code_sizes());
        sum.targets.insert(&kernel.target);
        sum.old_size = sum.old_size.saturating_add(old_size);
        sum.new_size = sum.new_size.saturating_add(new_size);
    }
    merged.sort_by_key(|sum| std::cmp::Reverse(sum.old_size.abs_diff(sum.new_size)));
    merged
}

fn change_in_words(kernel: &KernelChange) -> String {
    match (&kernel.old, &kernel.new) {
        (None, _) => "added".to_owned(),
        (_, None) => "removed".to_owned(),
        (Some(old), Some(new)) if old.copies != new.copies => {
            format!("copies:{}->{}", old.copies, new.copies)
        }
        _ => "changed".to_owned(),
    }
}

impl KernelOverTargets<'_> {
    fn row(self) -> [Cell; 5] {
        [
            Cell::Name(self.first.file.clone()),
            Cell::Name(Vec::from_iter(self.targets).join(",")),
            Cell::Plain(change_in_words(self.first)),
            Cell::Growth(self.old_size, self.new_size),
            Cell::Name(demangle(&self.first.name)),
        ]
    }
}
