//! Device bitcode as text. This is the only part that needs LLVM itself, behind the cargo feature
//! `llvm`.

#[cfg(all(test, feature = "llvm"))]
mod oracle;

use std::borrow::Cow;

use crate::error::{Within, bail};
use crate::{Format, Image, Input, Inventory, Kind, Result, Selection};

/// A module's name in messages, and its bitcode.
type Named<'a> = (String, &'a [u8]);

/// Returns the selected device modules of `inputs` as LLVM assembly. With `link`, the modules of
/// each language and target are merged into one, which is verified.
///
/// Without the cargo feature `llvm` this fails, and says how to enable the feature.
pub fn ir(inputs: &[Input], selection: &Selection, link: bool) -> Result<String> {
    let inventories = Inventory::of_all(inputs, |member| selection.has_member(member))?;
    let mut modules = selected_modules(&inventories, selection)?;
    if modules.is_empty() {
        bail!("the selection has no device bitcode; `fatsaw list` shows what there is");
    }
    if link {
        modules.sort_by_key(DeviceModule::device);
    }

    let mut texts = Vec::new();
    for merged in modules.chunk_by(|a, b| link && a.device() == b.device()) {
        let named = Vec::from_iter(merged.iter().map(DeviceModule::named));
        texts.push(as_text(&named, link)?);
    }
    Ok(texts.join("\n"))
}

struct DeviceModule<'a> {
    image: &'a Image,
    bitcode: Cow<'a, [u8]>,
}

impl DeviceModule<'_> {
    /// Returns the language and the target, which must be equal for modules to be merged.
    fn device(&self) -> (Kind, String) {
        (self.image.kind, self.image.target_name())
    }

    fn named(&self) -> Named<'_> {
        (format!("{} for {}", self.image.place(), self.image.target_name()), &self.bitcode)
    }
}

fn selected_modules<'a>(
    inventories: &'a [Inventory<'a>],
    selection: &Selection,
) -> Result<Vec<DeviceModule<'a>>> {
    let mut modules = Vec::new();
    for inventory in inventories {
        for fat_binary in &inventory.fat_binaries {
            // Reading the data may mean decompressing it, so that is done only where needed.
            if !fat_binary.images.iter().any(|image| is_selected_bitcode(image, selection)) {
                continue;
            }
            let data = fat_binary.image_data().within(|| inventory.member)?;
            for (image, bitcode) in fat_binary.images.iter().zip(data) {
                if is_selected_bitcode(image, selection) {
                    modules.push(DeviceModule { image, bitcode });
                }
            }
        }
    }
    Ok(modules)
}

fn is_selected_bitcode(image: &Image, selection: &Selection) -> bool {
    image.format == Format::Bitcode && selection.has_image(image)
}

#[cfg(not(feature = "llvm"))]
fn as_text(_: &[Named<'_>], _: bool) -> Result<String> {
    bail!(
        "this fatsaw was built without LLVM. With LLVM 22's development files installed, rebuild \
         it with `cargo install --locked --features llvm --path .`; or use `fatsaw extract` and \
         llvm-dis"
    )
}

#[cfg(feature = "llvm")]
fn as_text(modules: &[Named<'_>], verify: bool) -> Result<String> {
    let context = inkwell::context::Context::create();
    let merged = load(&context, &modules[0])?;
    for module in &modules[1..] {
        merged
            .link_in_module(load(&context, module)?)
            .map_err(shown)
            .within(|| format!("cannot link in {}", module.0))?;
    }
    if verify {
        merged
            .verify()
            .map_err(shown)
            .within(|| format!("the module linked from {} is not valid", modules[0].0))?;
    }
    Ok(shown(merged.print_to_string()) + "\n")
}

#[cfg(feature = "llvm")]
pub(crate) fn load<'c>(
    context: &'c inkwell::context::Context,
    (name, data): &Named<'_>,
) -> Result<inkwell::module::Module<'c>> {
    let buffer = inkwell::memory_buffer::MemoryBuffer::create_from_memory_range_copy(data, name);
    inkwell::module::Module::parse_bitcode_from_buffer(&buffer, context)
        .map_err(shown)
        .within(|| format!("{name}: LLVM 22 cannot read it"))
}

#[cfg(feature = "llvm")]
fn shown(text: inkwell::support::LLVMString) -> String {
    crate::text::show_lines(text.to_bytes())
}
