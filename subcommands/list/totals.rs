//! `list --by`: where the bytes go.

use std::collections::{BTreeMap, HashSet};

use clap::ValueEnum;
use fatsaw::diff::template_name;
use fatsaw::listing::{ListedImage, Listing};
use fatsaw::text::demangle;
use serde::Serialize;

use crate::render::{self, Table};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum By {
    /// The stored bytes for each GPU, with PTX counted separately
    Target,
    /// The stored bytes of each file or archive member
    Member,
    /// The machine code of each kernel, inflated, over all targets
    Kernel,
    /// The machine code of all instances of each kernel template together
    Template,
}

impl By {
    pub fn needs_kernels(self) -> bool {
        matches!(self, Self::Kernel | Self::Template)
    }
}

/// One row of `--by`.
#[derive(Default, Serialize)]
pub struct Total {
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
    /// With `--by template`, the number of distinct instances of the template.
    #[serde(skip_serializing_if = "Option::is_none")]
    instances: Option<usize>,
    /// With `--by template`, the bytes of the duplicate copies of an instance within one file and
    /// target.
    #[serde(skip_serializing_if = "Option::is_none")]
    repeated_bytes: Option<u64>,
}

impl Total {
    fn add(&mut self, size: u64, bytes: u64) {
        self.images += 1;
        self.size = self.size.saturating_add(size);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

/// Returns the rows of `--by`, the largest first.
pub fn totals(listing: &Listing, by: By) -> Vec<Total> {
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
        By::Template => sums.extend(by_template(listing).map(|(name, sum)| ((name, None), sum))),
    }

    let all_bytes = sums.values().map(|sum| sum.bytes as f64).sum::<f64>().max(1.0);
    let mut totals = Vec::new();
    for ((name, format), sum) in sums {
        totals.push(Total { name, format, share: sum.bytes as f64 / all_bytes, ..sum });
    }
    totals.sort_by_key(|total| std::cmp::Reverse(total.bytes));
    totals
}

fn by_template(listing: &Listing) -> impl Iterator<Item = (String, Total)> {
    let mut instances: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for kernel in listing.kernels.iter().flatten() {
        instances.entry(&kernel.name).or_default().push(kernel);
    }

    let mut sums: BTreeMap<String, Total> = BTreeMap::new();
    for (symbol, copies) in instances {
        let sum = sums.entry(template_name(symbol)).or_default();
        *sum.instances.get_or_insert(0) += 1;
        let mut seen = HashSet::new();
        for copy in copies {
            sum.add(copy.code_size, copy.code_size);
            let repeated = sum.repeated_bytes.get_or_insert(0);
            if !seen.insert((&copy.file, &copy.target)) {
                *repeated = repeated.saturating_add(copy.code_size);
            }
        }
    }
    sums.into_iter()
}

pub fn total_table(totals: &[Total], by: By) -> Table {
    let mut table = Table::new(match by {
        By::Target => &["TARGET", "FORMAT", ">IMAGES", ">SIZE", ">STORED", ">SHARE", "BAR"],
        By::Member => &["FILE", ">IMAGES", ">SIZE", ">STORED", ">SHARE", "BAR"],
        By::Kernel => &[">IMAGES", ">CODE", ">SHARE", "BAR", "KERNEL"],
        By::Template => &[">INSTANCES", ">CODE", ">REPEATED", ">SHARE", "BAR", "TEMPLATE"],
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
            By::Template => {
                let instances = total.instances.unwrap_or(0).to_string();
                let repeated = render::size(total.repeated_bytes.unwrap_or(0));
                table.row([&instances, &bytes, &repeated, &share, &bar, &total.name]);
            }
        }
    }
    table
}
