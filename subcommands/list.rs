mod totals;

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use fatsaw::listing::{self, ListedImage, Listing};
use fatsaw::text::{count, demangle};
use fatsaw::{Kernel, OffloadSection, OffloadSymbol, Result};
use serde::Serialize;

use self::totals::{By, Total, total_table, totals};
use crate::arguments::SelectionArguments;
use crate::packages;
use crate::render::{self, Table};
use crate::status::Status;

/// Show the device code in files, one row for each image
///
/// An image that is not linked still needs a device link, by `fatsaw relink` or by the compiler.
/// The column COV has the code object version of AMD code. Device code that fatsaw cannot read,
/// such as that of GCC's offloading, is named in a warning. A folder or wheel stands for its files
/// with device code, and gets a summary of the GPUs that all of them serve. If a file cannot be
/// read, the other files are still listed, and the exit status is 2.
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
    /// Show where the bytes go, the largest share first
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    /// Also search ordinary data sections for containers, code objects and cubins
    #[arg(long)]
    scan: bool,
    #[command(flatten)]
    selection: SelectionArguments,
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
struct JsonListing {
    #[serde(flatten)]
    listing: Listing,
    #[serde(skip_serializing_if = "Option::is_none")]
    totals: Option<Vec<Total>>,
}

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let options = listing::Options {
            selection: self.selection.resolve()?,
            scan: self.scan,
            uris: self.uri,
            sections: self.sections,
            symbols: self.symbols,
            kernels: self.kernels || self.by.is_some_and(By::needs_kernels),
        };
        let (mut listing, notes) = Listing::with_notes(&self.files, &options);
        notes.iter().for_each(render::note);
        render::unsupported(&listing.unsupported);
        listing.packages.iter().for_each(packages::warn_of_unopened);
        note_images_without_kernels(&listing);

        let totals = self.by.map(|by| totals(&listing, by));
        if !self.kernels {
            listing.kernels = None;
        }

        let output = JsonListing { listing, totals };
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

    fn print(&self, output: &JsonListing, selects_all: bool) -> Result<()> {
        let Listing { errors, unsupported, packages, .. } = &output.listing;
        let is_complete = errors.is_empty()
            && unsupported.is_empty()
            && packages.iter().all(|package| package.unopened.is_empty());
        for (position, (subject, table)) in self.tables(output).iter().enumerate() {
            if table.is_empty() && is_complete {
                let limit = if selects_all { "" } else { " that the selection matches" };
                let may_scan = selects_all && !self.scan && *subject == "device code";
                let hint = if may_scan { "; --scan searches ordinary data too" } else { "" };
                render::note(format_args!("found no {subject}{limit}{hint}"));
            }
            if position > 0 {
                render::print("\n")?;
            }
            table.print()?;
        }
        Ok(())
    }

    /// Returns the tables that the flags ask for, each with the words for what it lists.
    fn tables(&self, JsonListing { listing, totals }: &JsonListing) -> Vec<(&'static str, Table)> {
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
            let subject = if by.needs_kernels() { "kernels" } else { "device code" };
            tables.push((subject, total_table(totals, by)));
        }

        if tables.is_empty() {
            tables.push(("device code", image_table(&listing.images)));
        }
        tables
    }
}

/// Notes how many images a list of kernels leaves out, since kernels are read only from machine
/// code.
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
