use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use fatsaw::listing::{self, ListedImage, Listing};
use fatsaw::text::{count, demangle};
use fatsaw::{Kernel, OffloadSection, OffloadSymbol, Result};
use serde::Serialize;

use crate::arguments::SelectionArguments;
use crate::packages;
use crate::render::{self, Table};
use crate::status::Status;

/// Show the device code in files, one row for each image
///
/// An image that is not linked still needs a device link, by `fatsaw relink` or by the compiler.
/// The column COV has the code object version of AMD code. Device code that fatsaw cannot read,
/// such as that of GCC's offloading, is named in a warning.
/// A folder or wheel stands for its files with device code, and gets a summary of the GPUs that all
/// of them serve.
/// After a file that cannot be read, the others are still listed, and the exit status is 2.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Objects, archives, shared libraries, executables, containers, images, folders or wheels
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,
    /// Show the sections that hold or describe device code
    #[arg(long)]
    sections: bool,
    /// Show the fat binary, handle, cuid, entry and __start_/__stop_ symbols
    #[arg(long)]
    symbols: bool,
    /// Show where each image lies, as a file:// URI that `extract` and ROCm's tools take
    #[arg(long)]
    uri: bool,
    /// Show each kernel's registers, LDS or shared memory, scratch and code size
    #[arg(long)]
    kernels: bool,
    /// Show where the bytes go, the most first
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    /// Also search ordinary data sections for containers
    #[arg(long)]
    scan: bool,
    #[command(flatten)]
    selection: SelectionArguments,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum By {
    /// The stored bytes for each GPU, with PTX apart
    Target,
    /// The stored bytes of each file or archive member
    Member,
    /// The machine code of each kernel, inflated, over all targets
    Kernel,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw list libfoo.a
  fatsaw list --symbols foo.o bar.o
  fatsaw list --by target libfoo.so
  fatsaw list --by member /opt/foo foo-1.0-py3-none-linux_x86_64.whl
  fatsaw list --kernels --target sm_90 libfoo.so
  fatsaw list --json --target gfx90a libfoo.so";

#[derive(Serialize)]
struct Output {
    #[serde(flatten)]
    listing: Listing,
    #[serde(skip_serializing_if = "Option::is_none")]
    totals: Option<Vec<Total>>,
}

/// One row of `--by`.
#[derive(Default, Serialize)]
struct Total {
    name: String,
    /// With `--by target`, the format of the images. It tells a target's PTX from its cubins.
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<&'static str>,
    images: usize,
    /// The inflated size.
    size: u64,
    /// The bytes that `share` counts: the stored size of images, or the code size of a kernel.
    bytes: u64,
    share: f64,
}

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let options = listing::Options {
            selection: self.selection.resolve()?,
            scan: self.scan,
            uris: self.uri,
            sections: self.sections,
            symbols: self.symbols,
            kernels: self.kernels || self.by == Some(By::Kernel),
        };
        let (mut listing, notes) = Listing::with_notes(&self.files, &options);
        notes.iter().for_each(render::note);
        render::unsupported(&listing.unsupported);
        note_images_without_kernels(&listing);

        let totals = self.by.map(|by| totals(&listing, by));
        if !self.kernels {
            listing.kernels = None;
        }

        let output = Output { listing, totals };
        if self.json {
            render::json(&output)?;
        } else {
            self.print(&output, options.selection.is_everything())?;
            for package in &output.listing.packages {
                packages::summarize(package);
            }
        }

        let mut status = Status::Fine;
        for error in &output.listing.errors {
            status = render::error(error);
        }
        Ok(status)
    }

    fn print(&self, output: &Output, selects_all: bool) -> Result<()> {
        let is_complete = output.listing.errors.is_empty() && output.listing.unsupported.is_empty();
        for (position, (subject, table)) in self.tables(output).iter().enumerate() {
            if table.is_empty() && is_complete {
                let limit = if selects_all { "" } else { " that the selection matches" };
                render::note(format_args!("found no {subject}{limit}"));
            }
            if position > 0 {
                render::print("\n")?;
            }
            table.print()?;
        }
        Ok(())
    }

    /// Returns the tables that the flags ask for, each with the words for what it lists.
    fn tables(&self, Output { listing, totals }: &Output) -> Vec<(&'static str, Table)> {
        let mut tables = Vec::new();
        if self.uri {
            tables.push(("device code", uri_table(&listing.images)));
        }
        if let Some(sections) = &listing.sections {
            tables.push(("offload sections", section_table(sections)));
        }
        if let Some(symbols) = &listing.symbols {
            tables.push(("offload symbols", symbol_table(symbols)));
        }
        if let Some(kernels) = &listing.kernels {
            tables.push(("kernels", kernel_table(kernels)));
        }
        if let (Some(by), Some(totals)) = (self.by, totals) {
            let subject = if by == By::Kernel { "kernels" } else { "device code" };
            tables.push((subject, total_table(totals, by)));
        }

        if tables.is_empty() {
            tables.push(("device code", image_table(&listing.images)));
        }
        tables
    }
}

/// Kernels are read only from machine code, so a list of them may miss some images.
fn note_images_without_kernels(listing: &Listing) {
    let unread = listing.images.iter().filter(|row| !row.image.has_machine_code()).count();
    if listing.kernels.is_some() && unread > 0 {
        render::note(format_args!(
            "left out {} without GPU machine code, such as PTX or bitcode",
            count(unread, "image")
        ));
    }
}

fn image_table(rows: &[ListedImage]) -> Table {
    let mut table = Table::new(&[
        "FILE",
        "KIND",
        "TARGET",
        "FORMAT",
        "LINKED",
        ">SIZE",
        ">STORED",
        "COMPRESSION",
        ">COV",
    ]);
    for ListedImage { image, code_object_version, .. } in rows {
        table.row([
            &image.place(),
            image.kind.name(),
            &image.target_name(),
            image.format.name(),
            if image.linked { "yes" } else { "no" },
            &render::size(image.size),
            &render::size(image.stored_size),
            image.compression.name(),
            &code_object_version.map(|version| version.to_string()).unwrap_or_default(),
        ]);
    }
    table
}

fn uri_table(rows: &[ListedImage]) -> Table {
    let mut table = Table::new(&["FILE", "KIND", "TARGET", "URI"]);
    for ListedImage { image, uri, .. } in rows {
        table.row([
            &image.place(),
            image.kind.name(),
            &image.target_name(),
            uri.as_deref().unwrap_or_default(),
        ]);
    }
    table
}

fn section_table(sections: &[OffloadSection]) -> Table {
    let mut table = Table::new(&["FILE", "ROLE", ">SIZE", ">IMAGES", "SECTION"]);
    for section in sections {
        let place = render::place(&section.file, section.member.as_deref());
        table.row([
            &place,
            section.role,
            &render::size(section.size),
            &section.images.to_string(),
            &section.name,
        ]);
    }
    table
}

fn symbol_table(symbols: &[OffloadSymbol]) -> Table {
    let mut table = Table::new(&["FILE", "ROLE", "STATE", "BINDING", "VISIBILITY", "SYMBOL"]);
    for symbol in symbols {
        table.row([
            &render::place(&symbol.file, symbol.member.as_deref()),
            symbol.role.into(),
            if symbol.defined { "defined" } else { "undefined" },
            symbol.binding,
            if symbol.hidden { "hidden" } else { "default" },
            &symbol.name,
        ]);
    }
    table
}

fn kernel_table(kernels: &[Kernel]) -> Table {
    let mut table = Table::new(&[
        "FILE",
        "TARGET",
        ">REGISTERS",
        ">SCALAR",
        ">SHARED",
        ">SCRATCH",
        ">CODE",
        "KERNEL",
    ]);
    // A kernel appears once for each target, and demangling is slow.
    let mut demangled = BTreeMap::new();
    for kernel in kernels {
        table.row([
            &render::place(&kernel.file, kernel.member.as_deref()),
            &kernel.target.to_string(),
            &kernel.registers.to_string(),
            &kernel.scalar_registers.map(|count| count.to_string()).unwrap_or_default(),
            &kernel.shared.to_string(),
            &kernel.scratch.to_string(),
            &render::size(kernel.code_size),
            demangled.entry(&kernel.name).or_insert_with(|| demangle(&kernel.name)),
        ]);
    }
    table
}

impl Total {
    fn add(&mut self, size: u64, bytes: u64) {
        self.images += 1;
        self.size = self.size.saturating_add(size);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

/// Returns the rows of `--by`, the largest first.
fn totals(listing: &Listing, by: By) -> Vec<Total> {
    let mut sums: BTreeMap<(String, Option<&'static str>), Total> = BTreeMap::new();
    match by {
        By::Target => {
            for ListedImage { image, .. } in &listing.images {
                let key = (image.target_name(), Some(image.format.name()));
                sums.entry(key).or_default().add(image.size, image.stored_size);
            }
        }
        By::Member => {
            for ListedImage { image, .. } in &listing.images {
                let key = (render::place(&image.file, image.member.as_deref()), None);
                sums.entry(key).or_default().add(image.size, image.stored_size);
            }
        }
        By::Kernel => {
            for kernel in listing.kernels.iter().flatten() {
                let key = (kernel.name.clone(), None);
                sums.entry(key).or_default().add(kernel.code_size, kernel.code_size);
            }
        }
    }

    let all_bytes = sums.values().map(|sum| sum.bytes as f64).sum::<f64>().max(1.0);
    let mut totals = Vec::new();
    for ((name, format), sum) in sums {
        totals.push(Total { name, format, share: sum.bytes as f64 / all_bytes, ..sum });
    }
    totals.sort_by_key(|total| std::cmp::Reverse(total.bytes));
    totals
}

fn total_table(totals: &[Total], by: By) -> Table {
    let mut table = Table::new(match by {
        By::Target => &["TARGET", "FORMAT", ">IMAGES", ">SIZE", ">STORED", ">SHARE", "BAR"],
        By::Member => &["FILE", ">IMAGES", ">SIZE", ">STORED", ">SHARE", "BAR"],
        By::Kernel => &[">IMAGES", ">CODE", ">SHARE", "BAR", "KERNEL"],
    });
    for total in totals {
        let images = total.images.to_string();
        let size = render::size(total.size);
        let bytes = render::size(total.bytes);
        let share = format!("{:.1}%", 100.0 * total.share);
        let bar = render::bar(total.bytes, totals[0].bytes);
        match by {
            By::Target => table.row([
                &total.name,
                total.format.unwrap_or_default(),
                &images,
                &size,
                &bytes,
                &share,
                &bar,
            ]),
            By::Member => table.row([&total.name, &images, &size, &bytes, &share, &bar]),
            By::Kernel => table.row([&images, &bytes, &share, &bar, &demangle(&total.name)]),
        }
    }
    table
}
