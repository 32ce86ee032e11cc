//! The runs of lld that make an AMDGPU code object, in one go or in pieces.
//!
//! A piece takes two runs. The first merges the piece's trimmed modules into one module, the
//! *slice*. lld writes only the types, attributes and metadata that the slice uses, so the slice
//! does not change with edits that the piece does not reach. The slice can therefore be the cache
//! key of the second run, which compiles it.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::options::{self, Handling};
use super::pieces::{PieceContents, PiecePlan};
use super::recipe::{Recipe, RecipeArgument};
use super::trimming::Trimmers;
use crate::Result;
use crate::error::Within;
use crate::format::bitcode;
use crate::format::bytes::Rope;
use crate::text::raw;
use crate::toolchain::Tool;

const IMAGE: &str = "image";
const SLICE: &str = "slice.bc";
const OBJECT: &str = "piece.o";
/// `--save-temps=opt` appends this to the name of lld's output.
const OPTIMISED: &str = "piece.0.4.opt.bc";
/// From this version on, lld writes bitcode after its optimisation passes, which also lay out the
/// LDS.
const EMITS_OPTIMISED_BITCODE_SINCE: u32 = 19;

/// One device link, as a compiler would ask lld for it.
pub(crate) struct LinkRequest<'a> {
    /// What is linked, such as `a.o for gfx90a`.
    pub subject: String,
    pub lld: Arc<Tool>,
    /// The options that come before the modules.
    pub options: Vec<OsString>,
    /// In the order of the link.
    pub modules: Vec<InputModule<'a>>,
    /// The libraries and further options that follow the modules.
    pub trailing: Vec<OsString>,
}

/// One input file of a device link.
#[derive(Clone, Copy)]
pub(crate) struct InputModule<'a> {
    /// The stem of the module's file name in the work folder.
    pub stem: &'a [u8],
    pub extension: &'static str,
    /// The name of the module in messages.
    pub label: &'a str,
    pub data: &'a [u8],
    /// Whether the module is bitcode for ThinLTO.
    pub is_thin: bool,
    pub has_debug_info: bool,
}

impl<'a> InputModule<'a> {
    /// Returns the module as bitcode for full LTO. ThinLTO compiles each module by itself, so a
    /// kernel reserves the registers of a callee in another module only if that callee is imported.
    /// That takes options which differ between releases, and full LTO needs none.
    fn for_full_lto(&self) -> Result<Cow<'a, [u8]>> {
        if self.is_thin {
            return Ok(bitcode::BitcodeFile::parse(self.data)?.for_full_lto()?.into());
        }
        Ok(self.data.into())
    }
}

impl<'a> LinkRequest<'a> {
    /// Returns the recipe for the link in one go.
    pub fn whole(&self) -> Result<Recipe<'a>> {
        let mut recipe = Recipe::new(format!("the device link of {}", self.subject), IMAGE);
        let mut files = Vec::new();
        for module in &self.modules {
            let data = module.for_full_lto().within(|| module.label)?;
            files.push(recipe.add_file(module.stem, module.extension, module.label, data));
        }
        self.add_whole_link(&mut recipe, &files, Vec::new());
        Ok(recipe)
    }

    /// Returns the recipe for a link in one go of `contents` only.
    pub(super) fn whole_of<'r>(
        &self,
        trimmers: &'r Trimmers<'_>,
        contents: &Arc<PieceContents<'r>>,
    ) -> Recipe<'r> {
        let mut recipe = Recipe::new(format!("the device link of {}", self.subject), IMAGE);
        let files = trimmers.add_files(&mut recipe, contents);
        self.add_whole_link(&mut recipe, &files, keep_exports(contents));
        recipe
    }

    fn add_whole_link(
        &self,
        recipe: &mut Recipe<'_>,
        files: &[String],
        extra: Vec<RecipeArgument>,
    ) {
        let mut arguments = outside(self.options.clone());
        arguments.extend(extra);
        arguments.extend(["-o".into(), RecipeArgument::file(IMAGE)]);
        arguments.extend(files.iter().map(|name| RecipeArgument::file(name)));
        arguments.extend(outside(self.trailing.clone()));
        // lld takes the last `--lto-partitions`, so this overrides any other, even in a response
        // file.
        arguments.push("--lto-partitions=1".into());
        recipe.add_step(self.lld.clone(), arguments);
    }

    /// Returns the first option that a link in pieces does not support.
    pub(super) fn unknown_option(&self) -> Option<&OsStr> {
        options::unknown_option(&self.options).or_else(|| options::unknown_option(&self.trailing))
    }

    pub(super) fn slice<'r>(
        &self,
        trimmers: &'r Trimmers<'_>,
        contents: &Arc<PieceContents<'r>>,
    ) -> Recipe<'r> {
        let mut recipe = Recipe::new(format!("slicing a piece of {}", self.subject), SLICE);
        let files = trimmers.add_files(&mut recipe, contents);

        // The slice is linked as a shared library, so that lld makes hidden definitions local. From
        // version 19 on, lld optimises before it writes bitcode, so an empty pipeline leaves that
        // to the second run.
        let mut arguments = self.arguments_for(
            Handling::Compile,
            &["-shared", "-plugin-opt=emit-llvm", "--lto-newpm-passes=no-op-module"],
        );
        arguments.extend(keep_exports(contents));
        arguments.extend(contents.spares.iter().copied().map(keep_symbol));
        arguments.extend(["-o".into(), RecipeArgument::file(SLICE)]);
        arguments.extend(files.iter().map(|name| RecipeArgument::file(name)));
        recipe.add_step(self.lld.clone(), arguments);
        recipe
    }

    pub(super) fn compile<'s>(
        &self,
        slice: &'s [u8],
        plan: &PiecePlan<'_>,
        contents: &PieceContents<'_>,
    ) -> Recipe<'s> {
        let purpose = format!("compiling a piece of the device link of {}", self.subject);
        let mut recipe = Recipe::new(purpose, OBJECT);
        let file = recipe.add_file(b"slice", "bc", "the piece", slice);

        // With -r, lld keeps what is still global and accepts undefined symbols. lld's own output
        // would lack the address-significance table that ICF needs, so we take the code generator's
        // object. The first run has verified the slice, and lld 15 and 16 would now reject a flag
        // that they add twice.
        let mut arguments = self.arguments_for(Handling::Compile, &["--disable-verify"]);
        if plan.is_openmp() {
            // The runtime is global in the slice, and must become local only now: lld reads no
            // local function that is unused, and without those a kernel silently stays in generic
            // mode. `--thinlto-index-only` ends the run before lld would look for undefined
            // symbols.
            arguments.extend(["-shared", "--thinlto-index-only"].map(RecipeArgument::from));
            arguments.extend(keep_exports(contents));
        } else {
            arguments.push("-r".into());
        }
        arguments.push(RecipeArgument::File("--lto-obj-path=".to_owned(), OBJECT.to_owned()));
        arguments.extend([
            "-o".into(),
            RecipeArgument::file("unused.o"),
            RecipeArgument::file(&file),
        ]);
        recipe.add_step(self.lld.clone(), arguments);
        recipe
    }

    /// Returns a recipe that optimises `slice` as [`Self::compile`] does and lays out its LDS, but
    /// generates no code.
    pub(super) fn optimise<'s>(&self, slice: &'s [u8]) -> Recipe<'s> {
        let purpose = format!("optimising a piece of the device link of {}", self.subject);
        let mut recipe = Recipe::new(purpose, OPTIMISED);
        let file = recipe.add_file(b"slice", "bc", "the piece", slice);

        let mut arguments = self.arguments_for(Handling::Compile, &["--disable-verify", "-r"]);
        if self.lld.major_version >= EMITS_OPTIMISED_BITCODE_SINCE {
            arguments.extend([
                "-plugin-opt=emit-llvm".into(),
                "-o".into(),
                RecipeArgument::file(OPTIMISED),
            ]);
        } else {
            let level = options::level(&self.trailing).or(options::level(&self.options));
            let level = raw(level.unwrap_or(b"2"));
            let passes = format!("--lto-newpm-passes=lto<O{level}>,amdgpu-lower-module-lds");
            // The code generator has to start, and stops before its first pass.
            let stop = "-plugin-opt=-stop-before=amdgpu-printf-runtime-binding";
            let own = [&passes, "--save-temps=opt", "--lto-emit-asm", stop, "-o"];
            arguments.extend(own.map(RecipeArgument::from));
            arguments.push(RecipeArgument::file("piece"));
        }
        arguments.push(RecipeArgument::file(&file));
        recipe.add_step(self.lld.clone(), arguments);
        recipe
    }

    /// Returns a recipe that generates one object from the already optimised `slice` and the
    /// modules `probes`.
    pub(super) fn generate_code<'s>(&self, slice: &'s [u8], probes: Vec<Vec<u8>>) -> Recipe<'s> {
        let purpose = format!("compiling functions of the device link of {}", self.subject);
        let mut recipe = Recipe::new(purpose, OBJECT);
        let own = ["--disable-verify", "-r", "--lto-newpm-passes=no-op-module"];
        let mut arguments = self.arguments_for(Handling::Compile, &own);
        if self.lld.major_version < EMITS_OPTIMISED_BITCODE_SINCE {
            arguments.push("-plugin-opt=-amdgpu-enable-lower-module-lds=false".into());
        }
        arguments.push(RecipeArgument::File("--lto-obj-path=".to_owned(), OBJECT.to_owned()));
        arguments.extend(["-o".into(), RecipeArgument::file("unused.o")]);

        // The slice comes first: LLVM counts the registers of functions in input order, and a probe
        // needs the count of its callee.
        arguments.push(RecipeArgument::file(&recipe.add_file(b"slice", "bc", "the piece", slice)));
        for probe in probes {
            arguments
                .push(RecipeArgument::file(&recipe.add_file(b"probe", "bc", "a probe", probe)));
        }
        recipe.add_step(self.lld.clone(), arguments);
        recipe
    }

    /// Returns a recipe that links the objects of all pieces, which have one metadata note among
    /// them.
    pub(super) fn combine<'s>(
        &self,
        objects: Vec<Rope<'s>>,
        exports: &[Vec<u8>],
        has_probes: bool,
    ) -> Recipe<'s> {
        let mut recipe = Recipe::new(format!("combining the pieces of {}", self.subject), IMAGE);

        // ICF folds equal copies of a function. `--icf=all` would also fold kernels, and functions
        // whose addresses are compared. In debug information, all folded copies would overlap at
        // address 0.
        let icf = if self.modules.iter().any(|it| it.has_debug_info) {
            "--icf=none"
        } else {
            "--icf=safe"
        };
        let mut arguments =
            self.arguments_for(Handling::Combine, &["-shared", "--no-undefined", icf]);
        arguments.extend(has_probes.then(|| "--gc-sections".into()));
        // What the sources mark as used must survive `--gc-sections`.
        arguments.extend(exports.iter().map(|name| keep_symbol(name)));
        arguments.extend(["-o".into(), RecipeArgument::file(IMAGE)]);
        for object in objects {
            arguments
                .push(RecipeArgument::file(&recipe.add_rope(b"piece", "o", "a piece", object)));
        }
        recipe.add_step(self.lld.clone(), arguments);
        recipe
    }

    fn arguments_for(&self, step: Handling, own: &[&str]) -> Vec<RecipeArgument> {
        let mut arguments = vec!["--threads=1".into()];
        arguments.extend(outside(options::for_step(&self.options, step)));
        arguments.extend(outside(options::for_step(&self.trailing, step)));
        // The step's own options come last, since lld takes the last of two conflicting options.
        arguments.extend(own.iter().map(RecipeArgument::from));
        arguments
    }
}

fn keep_exports(contents: &PieceContents<'_>) -> Vec<RecipeArgument> {
    contents.exported_symbols().map(keep_symbol).collect()
}

fn keep_symbol(name: &[u8]) -> RecipeArgument {
    OsStr::from_bytes(&[b"--undefined=", name].concat()).into()
}

fn outside(words: Vec<OsString>) -> Vec<RecipeArgument> {
    words.into_iter().map(RecipeArgument::Outside).collect()
}
