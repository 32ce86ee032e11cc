//! Compares the facts that we read from bitcode with what LLVM finds in the same modules.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use inkwell::context::Context;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::LLVMValueRef;

use crate::format::bitcode::{BitcodeFile, GlobalKind, Linkage};
use crate::test_tools::{command, output_of};
use crate::text::raw;
use crate::{Format, Input, Inventory};

const DEVICE_LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu/amdgcn/bitcode";
const AMDGPU_KERNEL: u32 = 91;

#[derive(Debug, Default, PartialEq)]
struct Facts {
    is_defined: bool,
    is_writable: bool,
    is_amd_kernel: bool,
    calls_indirectly: bool,
    calls: BTreeSet<String>,
    /// The globals that are referred to other than by a call. The address of a function in this set
    /// escapes.
    mentions: BTreeSet<String>,
}

/// Whether both readers must report the global `name`. LLVM renames and drops intrinsics as it
/// upgrades old bitcode, and a global need not have a name.
fn is_comparable(name: &str) -> bool {
    !name.is_empty()
        && (!name.starts_with("llvm.")
            || name.ends_with(".used")
            || name.starts_with("llvm.global_"))
}

fn ours(data: &[u8]) -> BTreeMap<String, Facts> {
    let module = BitcodeFile::parse(data).unwrap().module().unwrap();
    assert_eq!(module.unreadable, None);
    let names = |globals: Vec<u32>| {
        globals
            .iter()
            .map(|&index| raw(module.globals[index as usize].name))
            .filter(|name| is_comparable(name))
            .collect()
    };
    let facts = module.globals.iter().map(|global| {
        let facts = Facts {
            is_defined: !matches!(global.linkage, Linkage::Undefined | Linkage::WeakUndefined),
            is_writable: matches!(global.entity, GlobalKind::Variable { writable: true, .. }),
            is_amd_kernel: global.entity == GlobalKind::Kernel && module.triple.starts_with("amdg"),
            calls_indirectly: global.calls_indirectly,
            calls: names(global.calls.iter().map(|call| call.0).collect()),
            mentions: names(global.mentions.clone()),
        };
        (raw(global.name), facts)
    });
    facts.filter(|(name, _)| is_comparable(name)).collect()
}

fn chain<T>(
    first: *mut T,
    next: unsafe extern "C" fn(*mut T) -> *mut T,
) -> impl Iterator<Item = *mut T> {
    let present = |pointer: *mut T| (!pointer.is_null()).then_some(pointer);
    // SAFETY: each pointer comes from LLVM, and its module outlives the walk.
    std::iter::successors(present(first), move |&item| present(unsafe { next(item) }))
}

/// # Safety
/// Here and below, values must belong to a module that is alive.
unsafe fn name_of(value: LLVMValueRef) -> String {
    let mut length = 0;
    unsafe {
        raw(std::slice::from_raw_parts(LLVMGetValueName2(value, &mut length).cast::<u8>(), length))
    }
}

unsafe fn operands(user: LLVMValueRef) -> Vec<LLVMValueRef> {
    unsafe {
        (0..LLVMGetNumOperands(user) as u32).map(|index| LLVMGetOperand(user, index)).collect()
    }
}

unsafe fn facts_of(global: LLVMValueRef) -> Facts {
    unsafe {
        let mut facts = Facts { is_defined: LLVMIsDeclaration(global) == 0, ..Facts::default() };
        let mut used = operands(global);
        if !LLVMIsAGlobalVariable(global).is_null() {
            facts.is_writable =
                LLVMIsGlobalConstant(global) == 0 || LLVMIsExternallyInitialized(global) != 0;
        } else if !LLVMIsAFunction(global).is_null() {
            facts.is_amd_kernel = LLVMGetFunctionCallConv(global) == AMDGPU_KERNEL;
            let blocks = chain(LLVMGetFirstBasicBlock(global), LLVMGetNextBasicBlock);
            for instruction in blocks
                .flat_map(|block| chain(LLVMGetFirstInstruction(block), LLVMGetNextInstruction))
            {
                used.extend(operands(instruction));
                if !LLVMIsACallInst(instruction).is_null()
                    || !LLVMIsAInvokeInst(instruction).is_null()
                {
                    // The callee is the last operand.
                    match used.pop_if(|callee| !LLVMIsAGlobalValue(*callee).is_null()) {
                        Some(callee) => facts
                            .calls
                            .extend(Some(name_of(callee)).filter(|name| is_comparable(name))),
                        None => {
                            facts.calls_indirectly |=
                                LLVMIsAInlineAsm(LLVMGetCalledValue(instruction)).is_null()
                        }
                    }
                }
            }
        }
        let mut seen = HashSet::new();
        while let Some(value) = used.pop() {
            if !LLVMIsAGlobalValue(value).is_null() {
                facts.mentions.extend(Some(name_of(value)).filter(|name| is_comparable(name)));
            } else if !LLVMIsAConstant(value).is_null() && seen.insert(value) {
                used.extend(operands(value));
            }
        }
        facts
    }
}

fn llvms(data: &[u8]) -> BTreeMap<String, Facts> {
    let context = Context::create();
    let module = crate::ir::load(&context, &(String::new(), data)).unwrap();
    let raw = module.as_mut_ptr();
    // SAFETY: `module` lives to the end of this function.
    unsafe {
        let globals = chain(LLVMGetFirstGlobal(raw), LLVMGetNextGlobal)
            .chain(chain(LLVMGetFirstFunction(raw), LLVMGetNextFunction))
            .chain(chain(LLVMGetFirstGlobalAlias(raw), LLVMGetNextGlobalAlias));
        globals
            .map(|global| (name_of(global), facts_of(global)))
            .filter(|(name, _)| is_comparable(name))
            .collect()
    }
}

/// Compares all device bitcode in a file, and returns the facts.
fn compare(path: &Path) -> Vec<Facts> {
    let input = Input::open(path).unwrap();
    let mut compared = Vec::new();
    for member in input.members().unwrap() {
        for fat_binary in Inventory::of(&member).unwrap().fat_binaries {
            let modules = fat_binary.images.iter().zip(fat_binary.image_data().unwrap());
            for (_, data) in modules.filter(|(image, _)| image.format == Format::Bitcode) {
                let ours = ours(&data);
                let llvms = llvms(&data);
                assert!(
                    ours.keys().eq(llvms.keys()),
                    "{member}: {:?}\n{:?}",
                    ours.keys(),
                    llvms.keys()
                );
                for (name, facts) in ours {
                    assert_eq!(facts, llvms[&name], "{member}: {name}");
                    compared.push(facts);
                }
            }
        }
    }
    compared
}

fn objects_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_object = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "o" || extension == "a")
    };
    paths
        .flat_map(|path| if path.is_dir() { objects_under(&path) } else { vec![path] })
        .filter(is_object)
        .collect()
}

fn assert_has_every_kind_of_fact(compared: &[Facts]) {
    assert!(compared.iter().any(|facts| facts.calls_indirectly));
    assert!(compared.iter().any(|facts| facts.is_writable && !facts.mentions.is_empty()));
    assert!(compared.iter().any(|facts| facts.is_amd_kernel && !facts.calls.is_empty()));
}

#[test]
fn llvm_agrees_on_the_whole_corpus() {
    let corpus = objects_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus"));
    assert_has_every_kind_of_fact(
        &corpus.iter().flat_map(|path| compare(path)).collect::<Vec<_>>(),
    );
}

#[test]
fn llvm_agrees_on_the_device_libraries() {
    for library in ["ocml.bc", "ockl.bc"] {
        assert!(
            compare(&Path::new(DEVICE_LIBRARIES).join(library))
                .iter()
                .any(|facts| !facts.calls.is_empty())
        );
    }
}

#[test]
fn llvm_agrees_on_code_with_the_real_headers_and_debug_information() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("oracle.hip");
    let bitcode = folder.path().join("oracle.bc");
    std::fs::write(&source, include_str!("oracle.hip")).unwrap();
    for (clang, level) in
        [15, 16, 19, 22].into_iter().flat_map(|clang| [(clang, "-O0"), (clang, "-O2")])
    {
        let mut compile = command(&format!("clang++-{clang}"));
        compile.args([
            "-std=c++17",
            "-g",
            level,
            "-fgpu-rdc",
            "--cuda-device-only",
            "--no-gpu-bundle-output",
            "--offload-arch=gfx90a",
        ]);
        compile.args([
            "--rocm-path=/usr",
            "--hip-version=5.2.0",
            "-nogpulib",
            "-D__AMDGCN_WAVEFRONT_SIZE=64",
            "-w",
            "-c",
        ]);
        output_of(compile.arg(&source).arg("-o").arg(&bitcode));
        assert_has_every_kind_of_fact(&compare(&bitcode));
    }
}
