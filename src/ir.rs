//! Device bitcode as text. This is the only part that needs LLVM itself, behind the cargo feature
//! `llvm`.

#[cfg(all(test, feature = "llvm"))]
mod oracle;

use crate::error::{Within, bail};
use crate::{Format, Image, Input, Inventory, Result, Selection};

/// A module's name in messages, and its bitcode.
type Named<'a> = (String, &'a [u8]);

/// The selected device modules of `inputs` as LLVM assembly. With `link`, the modules of each
/// language and target are merged into one, which is verified.
///
/// Without the cargo feature `llvm` this fails, and says how to get it.
pub fn ir(inputs: &[Input], selection: &Selection, link: bool) -> Result<String> {
    let inventories = Inventory::of_all(inputs, |member| selection.has_member(member))?;
    let is_wanted = |image: &Image| image.format == Format::Bitcode && selection.has_image(image);
    let mut modules = Vec::new();
    for inventory in &inventories {
        for fat_binary in inventory
            .fat_binaries
            .iter()
            .filter(|fat_binary| fat_binary.images.iter().any(is_wanted))
        {
            let data = fat_binary.image_data().within(|| inventory.member)?;
            modules
                .extend(fat_binary.images.iter().zip(data).filter(|(image, _)| is_wanted(image)));
        }
    }
    if modules.is_empty() {
        bail!("the selection has no device bitcode; `fatsaw list` shows what there is");
    }
    let device = |image: &Image| (image.kind, image.target_name());
    if link {
        modules.sort_by_key(|(image, _)| device(image));
    }
    let texts = modules.chunk_by(|a, b| link && device(a.0) == device(b.0)).map(|group| {
        let named = group.iter().map(|(image, data)| {
            (format!("{} for {}", image.place(), image.target_name()), &**data)
        });
        as_text(&named.collect::<Vec<_>>(), link)
    });
    Ok(texts.collect::<Result<Vec<_>>>()?.join("\n"))
}

#[cfg(not(feature = "llvm"))]
fn as_text(_: &[Named<'_>], _: bool) -> Result<String> {
    bail!(
        "this fatsaw was built without LLVM. With LLVM 22's development files installed, rebuild it with \
         `cargo install --locked --features llvm --path .`; or use `fatsaw extract` and llvm-dis"
    )
}

#[cfg(feature = "llvm")]
fn as_text(modules: &[Named<'_>], verify: bool) -> Result<String> {
    let context = inkwell::context::Context::create();
    let merged = load(&context, &modules[0])?;
    for module in &modules[1..] {
        merged
            .link_in_module(load(&context, module)?)
            .map_err(said)
            .within(|| format!("cannot link in {}", module.0))?;
    }
    if verify {
        merged
            .verify()
            .map_err(said)
            .within(|| format!("the module linked from {} is not valid", modules[0].0))?;
    }
    Ok(said(merged.print_to_string()) + "\n")
}

#[cfg(feature = "llvm")]
pub(crate) fn load<'c>(
    context: &'c inkwell::context::Context,
    (name, data): &Named<'_>,
) -> Result<inkwell::module::Module<'c>> {
    let buffer = inkwell::memory_buffer::MemoryBuffer::create_from_memory_range_copy(data, name);
    inkwell::module::Module::parse_bitcode_from_buffer(&buffer, context)
        .map_err(said)
        .within(|| format!("{name}: LLVM 22 cannot read it"))
}

#[cfg(feature = "llvm")]
fn said(text: inkwell::support::LLVMString) -> String {
    crate::text::show_lines(text.to_bytes())
}
