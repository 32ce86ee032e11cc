use std::path::PathBuf;

use clap::Args;
use fatsaw::{Image, Input, Inventory, OffloadSection, OffloadSymbol, Result, Selection};
use serde::Serialize;

use crate::Status;
use crate::arguments::SelectionArguments;
use crate::render::{self, Table};

/// Show the device code in files, one row for each image
///
/// An image that is not linked still needs a device link, by `fatsaw relink` or by the compiler.
/// After a file that cannot be read, the others are still listed, and the exit status is 2.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Objects, archives, shared libraries, executables, containers or images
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
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw list libfoo.a
  fatsaw list --symbols foo.o bar.o
  fatsaw list --json --target gfx90a libfoo.so";

#[derive(Default, Serialize)]
struct Listing {
    images: Vec<ImageRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sections: Option<Vec<OffloadSection>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    symbols: Option<Vec<OffloadSymbol>>,
}

#[derive(Serialize)]
struct ImageRow {
    #[serde(flatten)]
    image: Image,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<String>,
}

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let selection = self.selection.resolve()?;
        let mut listing = Listing {
            images: Vec::new(),
            sections: self.sections.then(Vec::new),
            symbols: self.symbols.then(Vec::new),
        };
        let mut errors = Vec::new();
        for path in &self.files {
            let listed = Input::open(path).and_then(|input| {
                for member in input.members()?.iter().filter(|member| selection.has_member(member)) {
                    errors.extend(
                        Inventory::of(member)
                            .and_then(|inventory| self.add(&mut listing, &inventory, &selection))
                            .err(),
                    );
                }
                Ok(())
            });
            errors.extend(listed.err());
        }
        if self.json {
            render::json(&listing)?;
        } else {
            self.print(&listing, errors.is_empty(), selection.is_everything())?;
        }
        Ok(errors.iter().fold(Status::Fine, |_, error| render::error(error)))
    }

    fn add(&self, listing: &mut Listing, inventory: &Inventory<'_>, selection: &Selection) -> Result<()> {
        for image in inventory.images().filter(|image| selection.has_image(image)) {
            listing
                .images
                .push(ImageRow { image: image.clone(), uri: self.uri.then(|| inventory.uri(image)).flatten() });
        }
        if let Some(sections) = &mut listing.sections {
            sections.extend(inventory.sections(selection));
        }
        if let Some(symbols) = &mut listing.symbols {
            symbols.extend(inventory.symbols()?);
        }
        Ok(())
    }

    fn print(&self, listing: &Listing, is_complete: bool, selects_all: bool) -> Result<()> {
        let mut tables = Vec::new();
        if self.uri {
            tables.push(("device code", uri_table(&listing.images)));
        }
        tables.extend(listing.sections.as_deref().map(|sections| ("offload sections", section_table(sections))));
        tables.extend(listing.symbols.as_deref().map(|symbols| ("offload symbols", symbol_table(symbols))));
        if tables.is_empty() {
            tables.push(("device code", image_table(&listing.images)));
        }
        for (position, (subject, table)) in tables.iter().enumerate() {
            if table.is_empty() && is_complete {
                render::note(format_args!(
                    "found no {subject}{}",
                    if selects_all { "" } else { " that the selection matches" }
                ));
            }
            render::print(if position == 0 { "" } else { "\n" })?;
            table.print()?;
        }
        Ok(())
    }
}

fn image_table(rows: &[ImageRow]) -> Table {
    let mut table = Table::new(&["FILE", "KIND", "TARGET", "FORMAT", "LINKED", ">SIZE", ">STORED", "COMPRESSION"]);
    for ImageRow { image, .. } in rows {
        table.row([
            &image.place(),
            image.kind.name(),
            &image.target_name(),
            image.format.name(),
            if image.linked { "yes" } else { "no" },
            &render::size(image.size),
            &render::size(image.stored_size),
            image.compression.name(),
        ]);
    }
    table
}

fn uri_table(rows: &[ImageRow]) -> Table {
    let mut table = Table::new(&["FILE", "KIND", "TARGET", "URI"]);
    for ImageRow { image, uri } in rows {
        table.row([&image.place(), image.kind.name(), &image.target_name(), uri.as_deref().unwrap_or_default()]);
    }
    table
}

fn section_table(sections: &[OffloadSection]) -> Table {
    let mut table = Table::new(&["FILE", "ROLE", ">SIZE", ">IMAGES", "SECTION"]);
    for section in sections {
        let place = render::place(&section.file, section.member.as_deref());
        table.row([&place, section.role, &render::size(section.size), &section.images.to_string(), &section.name]);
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
