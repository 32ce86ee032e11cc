//! What `scripts/fuzz` does with each input. An error is a fine outcome; a panic or a hang is not.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fatsaw::{
    Compress, Compression, Destination, Edit, EditOptions, ExtractOptions, Input, Inventory,
    Objcopy, Placement, Prune, Renames, Result, Selection, Target, check, fuzzing, listing, relink,
    response_file,
};

/// A folder to work in, with an extracted library whose parts the targets replace.
pub struct Bench {
    folder: PathBuf,
    manifest: Vec<u8>,
    module: Vec<u8>,
}

const ET_DYN: u8 = 3;
const MANIFEST: &str = "parts/manifest.json";
const MODULE: &str = "parts/gamma_kernel.gfx908.bc";

impl Bench {
    /// `root` is the project's.
    pub fn new(root: &Path, folder: &Path) -> Self {
        let library = root.join("corpus/clang-19/libgamma.a");
        let mut options = with_hosts();
        options.selection = Selection::new(vec![target("gfx908")], Vec::new(), None, None).unwrap();
        fatsaw::extract(&[Input::open(&library).unwrap()], &folder.join("parts"), &options)
            .unwrap();
        std::fs::copy(root.join("corpus/clang-19/alpha_kernel.o"), folder.join("sound.o")).unwrap();
        let [manifest, module] =
            [MANIFEST, MODULE].map(|name| std::fs::read(folder.join(name)).unwrap());
        Self { folder: folder.to_owned(), manifest, module }
    }

    pub fn run(&self, target: &str, data: &[u8]) {
        match target {
            "elf" | "archive" | "linked" | "kernels" => {
                self.read(data);
                fuzzing::truncate_object(data);
                fuzzing::patch_kernels(data);
            }
            "bundle" | "compressed_bundle" | "offload_binary" | "nv_fatbin" => {
                self.read(data);
                self.edit(data);
            }
            "kpack" | "windows" | "sycl_table" | "lto_ir" => {
                self.read(data);
                let paths = [self.folder.join("input")];
                let options = listing::Options { scan: true, kernels: true, ..Default::default() };
                let _ = listing::Listing::of(&paths, &options);
            }
            "bitcode" => {
                self.read(data);
                self.group(&self.manifest, data);
                fuzzing::trim_bitcode(data);
            }
            "edit" => self.edit(data),
            "wheel" => self.read_wheel(data),
            "text" => self.parse_text(data),
            _ => panic!("there is no target {target}"),
        }
    }

    fn write(&self, name: &str, data: &[u8]) -> PathBuf {
        let path = self.folder.join(name);
        std::fs::write(&path, data).unwrap();
        path
    }

    fn read(&self, data: &[u8]) {
        let path = self.write("input", data);
        let Ok(input) = Input::open(&path) else { return };
        let everything = Selection::default();
        for member in input.members().unwrap_or_default() {
            let Ok(inventory) = Inventory::of(&member).and_then(Inventory::scanned) else {
                continue;
            };
            let _ = (
                inventory.sections(&everything),
                inventory.symbols(),
                inventory.kernels(&everything),
            );
            inventory.images().for_each(|image| drop(inventory.uri(image)));
        }
        let out = self.folder.join("out");
        let _ = (fatsaw::extract(&[input], &out, &with_hosts()), std::fs::remove_dir_all(&out));
        let mut options = check::Options::default();
        options.required_targets = vec![target("gfx90a"), target("sm_86")];
        let _ = check::explain(
            &[path.clone().into(), self.folder.join("sound.o").into()],
            None,
            &options,
        );
        // Only two shared libraries have their exports and their kernels compared.
        if data.get(16) == Some(&ET_DYN) {
            let _ = check::verify(&[path.clone(), self.write("twin", data)], &options);
        }
        let paths = [path];
        let _ =
            (check::verify(&paths, &options), relink::groups(&paths, &relink::Options::default()));
    }

    fn read_wheel(&self, data: &[u8]) {
        let paths = [self.write("input.whl", data)];
        let _ = listing::Listing::of(&paths, &listing::Options::default());
        let mut options = check::Options::default();
        (options.required_targets, options.max_size) = (vec![target("gfx908")], Some(1));
        let _ = check::verify(&paths, &options);
        let _ = fatsaw::edit_paths(&paths, &prune(None), &EditOptions::default());
    }

    fn group(&self, manifest: &[u8], module: &[u8]) {
        self.write(MANIFEST, manifest);
        self.write(MODULE, module);
        // A dry run plans the pieces.
        let mut options = relink::Options::default();
        (options.dry_run, options.piece_size) = (true, 1);
        let parts = [self.folder.join("parts")];
        let output = self.folder.join("unwritten.a");
        if relink::groups(&parts, &options).is_ok_and(|groups| !groups.is_empty()) {
            let _ = relink::relink(&parts, &output, &options, &|_| ());
        }
    }

    /// What was read and edited must be read again.
    fn edit(&self, data: &[u8]) {
        let path = self.write("input", data);
        let output = self.folder.join("output");
        let Ok(input) = Input::open(&path) else { return };
        if count_images(&input).is_err() {
            return;
        }
        let mut options = EditOptions::default();
        (options.allow_missing, options.destination) =
            (true, Some(Destination::File(output.clone())));
        for edit in edits() {
            // A file of OffloadBinaries that is pruned of all of them is empty.
            let is_written = fatsaw::edit(std::slice::from_ref(&input), &edit, &options).is_ok();
            if is_written && output.metadata().unwrap().len() > 0 {
                let again = Input::open(&output).and_then(|output| count_images(&output));
                assert!(again.is_ok(), "after {edit:?}: {again:?}");
            }
        }
    }

    fn parse_text(&self, text: &[u8]) {
        let path = self.write("input", text);
        let _ = (response_file::split(text), String::from_utf8_lossy(text).parse::<Target>());
        if let Ok(targets) = Target::parse_list(&String::from_utf8_lossy(text)) {
            let names = Vec::from_iter(targets.iter().map(Target::to_string));
            assert!(Target::parse_list(&names.join(",")).is_ok(), "{names:?}");
        }
        let _ = fatsaw::text::demangle(text);
        let _ = fatsaw::diff::template_name(&String::from_utf8_lossy(text));
        let _ = String::from_utf8_lossy(text).parse::<fatsaw::Runtime>();
        fuzzing::parse_command_line(text);
        let _ = Input::open(OsStr::from_bytes(
            &[b"file://", path.as_os_str().as_bytes(), b"#", text].concat(),
        ));
        self.group(text, &self.module);

        let sound = self.folder.join("sound.o");
        let mut renames = Renames::default();
        let mut objcopy = Objcopy::default();
        let _ =
            (renames.add_map(&path), objcopy.remove_section(text), objcopy.rename_section(text));
        objcopy.redefine_symbols(renames);
        let _ = fatsaw::edit(
            &[Input::open(&sound).unwrap()],
            &Edit::Objcopy(objcopy.into()),
            &EditOptions::default(),
        );

        let site = self.folder.join("site");
        std::fs::create_dir_all(site.join("a.dist-info")).unwrap();
        std::fs::copy(&sound, site.join("a.o")).unwrap();
        self.write("site/a.dist-info/RECORD", text);
        let _ = fatsaw::edit_paths(&[site], &prune(None), &EditOptions::default());

        let mut options = check::Options::default();
        // Only options of a link line: a word that names a file would have the fuzzer read any.
        let words = text
            .split(u8::is_ascii_whitespace)
            .filter(|word| word.starts_with(b"-") && word.len() > 1);
        let words = words
            .filter(|word| !word.contains(&b'/'))
            .map(|word| OsStr::from_bytes(word).to_owned());
        let _ = check::explain(
            &[sound.clone().into()].into_iter().chain(words).collect::<Vec<_>>(),
            Some(text),
            &options,
        );
        if !text.contains(&b'/') {
            let mut script = std::ffi::OsString::from("@");
            script.push(&path);
            let _ = check::explain(&[script], None, &options);
        }
        if text.trim_ascii_start().starts_with(b"{") {
            let _ = fatsaw::diff::diff(&path, &path, &Default::default());
        }
        options.expected = Some(path);
        let _ = check::verify(&[sound], &options);
    }
}

fn with_hosts() -> ExtractOptions {
    let mut options = ExtractOptions::default();
    options.hosts = true;
    options
}

fn target(name: &str) -> Target {
    name.parse().unwrap()
}

fn count_images(input: &Input) -> Result<usize> {
    input.members()?.iter().map(|member| Ok(Inventory::of(member)?.images().count())).sum()
}

fn prune(compress: Option<Compress>) -> Edit {
    let mut prune = Prune::default();
    (prune.keep, prune.allow_empty) = (vec![target("gfx908"), target("sm_80")], true);
    prune.compress = compress;
    Edit::Prune(prune)
}

fn edits() -> [Edit; 10] {
    let mut objcopy = Objcopy::default();
    let mut symbols = Renames::default();
    let mut sections = Renames::default();
    objcopy.remove_section(b".eh_frame").unwrap();
    objcopy.remove_section(b".comm*").unwrap();
    symbols.add_pattern("^_=x").unwrap();
    sections.add_pattern("entries$=others").unwrap();
    let mut pack = Compress::default();
    let mut unpack = Compress::default();
    (pack.level, unpack.method) = (Some(1), Compression::None);
    [
        Edit::Strip,
        Edit::Dedupe,
        Edit::Objcopy(objcopy.into()),
        Edit::Redefine(symbols),
        Edit::Rename(sections),
        prune(None),
        prune(Some(pack.clone())),
        Edit::Compress(pack),
        Edit::Compress(unpack),
        Edit::Place(Placement::LargeFlag),
    ]
}
