//! What the tests share: a folder to work in, the real tools, and the recording HIP runtime.

pub mod bytes;
mod deadline;
pub mod elf;
mod process;
mod program;
mod resources;
mod running;
mod sandbox;
mod shell;
mod toolchain;

pub use deadline::{LONG_SLEEP, in_time, wait_until};
pub use process::{Process, assert_mentions};
pub use program::{HOST_LINKERS, Recording, executor, recorder};
pub use resources::Resources;
pub use running::has_ended;
pub use sandbox::{Sandbox, project_root};
pub use shell::logging_overlaps;
pub use toolchain::{
    CLANGS, ONE_TARGET, TARGETS, TWO_TARGETS, chosen_clangs, cuda_toolkit, installed, llvm_prefix,
};

use serde_json::Value;

/// The elements of a JSON array.
#[track_caller]
pub fn elements(array: &Value) -> &[Value] {
    match array.as_array() {
        Some(elements) => elements,
        None => panic!("not an array: {array}"),
    }
}

/// A JSON array of strings, sorted.
#[track_caller]
pub fn sorted_strings(array: &Value) -> Vec<String> {
    let mut strings: Vec<String> =
        serde_json::from_value(array.clone()).expect("an array of strings");
    strings.sort();
    strings
}

/// One line per object of a JSON array, holding the named fields with spaces between them.
#[track_caller]
pub fn rows(array: &Value, fields: &[&str]) -> Vec<String> {
    let cell = |object: &Value, field: &str| match object.get(field) {
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
        None => panic!("no field {field} in {object}"),
    };
    let row = |object| fields.iter().map(|field| cell(object, field)).collect::<Vec<_>>().join(" ");
    elements(array).iter().map(row).collect()
}

/// A function body on `volatile int *data` that keeps `values` values in registers.
pub fn register_hog(values: usize) -> String {
    let loads = (0..values).map(|index| format!("int v{index} = data[{index}];"));
    let stores = (0..values).map(|index| format!("data[{index}] = v{};", values - 1 - index));
    loads.chain(stores).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
