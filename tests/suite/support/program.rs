//! Linking a program against the recording HIP runtime of `tests/runtime`, and reading its log.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::process::Process;
use super::{Sandbox, project_root, sorted};

/// The compiler driver's flags for each host linker.
pub const HOST_LINKERS: [&str; 4] =
    ["-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld -B/usr/lib/llvm-22/bin", "-fuse-ld=mold"];

static RECORDER: LazyLock<PathBuf> = LazyLock::new(|| build_runtime("recorder", ""));
static EXECUTOR: LazyLock<PathBuf> = LazyLock::new(|| build_runtime("executor", "--execute"));

fn hash_folder(folder: &Path, hasher: &mut DefaultHasher) {
    for path in sorted(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())) {
        if path.is_dir() {
            hash_folder(&path, hasher);
        } else {
            fs::read(path).unwrap().hash(hasher);
        }
    }
}

/// Builds a library once for each state of its sources.
fn build_runtime(name: &str, options: &str) -> PathBuf {
    let sources = project_root().join("tests/runtime");
    let mut hasher = DefaultHasher::new();
    hash_folder(&sources, &mut hasher);
    let library =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lib{name}-{:x}.so", hasher.finish()));
    if !library.exists() {
        let sandbox = Sandbox::new();
        sandbox.command(sources.join("build")).args(options).arg("built.so").succeeds();
        fs::rename(sandbox.path("built.so"), &library).unwrap();
    }
    library
}

pub fn recorder() -> &'static Path {
    &RECORDER
}

/// The recorder with an interpreter behind it, which runs the kernels for gfx1100.
pub fn executor() -> &'static Path {
    &EXECUTOR
}

impl Sandbox {
    /// Links `program`, whose `main` calls `NAME_run()` for each of `launchers`.
    #[track_caller]
    pub fn link_program(&self, launchers: &str, arguments: &str) {
        self.link_program_with(self.command("c++"), launchers, arguments);
    }

    #[track_caller]
    pub fn link_program_with(&self, driver: Process<'_>, launchers: &str, arguments: &str) {
        let calls: String = launchers
            .split_whitespace()
            .map(|name| format!("void {name}_run(void); {name}_run();\n"))
            .collect();
        self.write("main.c", format!("int main(void) {{\n{calls}}}\n"));
        self.run("cc -c main.c");
        driver.args("-o program main.o").args(arguments).arg(&*RECORDER).succeeds();
    }

    pub fn program(&self) -> Process<'_> {
        self.command(self.path("program")).env("LD_LIBRARY_PATH", self.path(""))
    }

    /// Runs `program`, which must pass the recorder's checks.
    #[track_caller]
    pub fn record(&self) -> Recording {
        let dump = Sandbox::new();
        let log = self.program().env("RECORDER_DUMP", dump.path("")).succeeds().text();
        println!("{log}");
        let mut recording = Recording::default();
        for line in log.lines() {
            let mut words = line.split(' ');
            let mut word = || words.next().unwrap().to_owned();
            let event = Event { kind: word(), image: word().parse().unwrap(), name: word() };
            if event.kind == "image" {
                let bytes = dump.read(&format!("{}-{}.co", event.image, event.name));
                recording.code_objects.push(CodeObject {
                    image: event.image,
                    target: event.name.clone(),
                    bytes,
                });
            }
            recording.events.push(event);
        }
        recording
    }

    #[track_caller]
    pub fn link_and_record(&self, launchers: &str, arguments: &str) -> Recording {
        self.link_program(launchers, arguments);
        self.record()
    }
}

struct Event {
    kind: String,
    image: usize,
    name: String,
}

pub struct CodeObject {
    pub image: usize,
    pub target: String,
    pub bytes: Vec<u8>,
}

/// What a program did, as the head of `tests/runtime/recorder.cpp` describes it.
#[derive(Default)]
pub struct Recording {
    events: Vec<Event>,
    pub code_objects: Vec<CodeObject>,
}

impl Recording {
    pub fn image_count(&self) -> usize {
        self.code_objects.last().map_or(0, |object| object.image + 1)
    }

    /// The targets of `image`, sorted.
    pub fn targets(&self, image: usize) -> Vec<&str> {
        sorted(
            self.code_objects
                .iter()
                .filter(|object| object.image == image)
                .map(|object| &*object.target),
        )
    }

    /// The names in all events of one kind, in order.
    pub fn names(&self, kind: &str) -> Vec<&str> {
        self.events.iter().filter(|event| event.kind == kind).map(|event| &*event.name).collect()
    }

    /// The image of each event of one kind whose name contains `part`, in order.
    pub fn images(&self, kind: &str, part: &str) -> Vec<usize> {
        let matches = |event: &&Event| event.kind == kind && event.name.contains(part);
        self.events.iter().filter(matches).map(|event| event.image).collect()
    }

    /// The first code object of the image that the program's `launch`th launch used.
    pub fn launched_code(&self, launch: usize) -> &[u8] {
        let image = self.images("launch", "")[launch];
        &self.code_objects.iter().find(|object| object.image == image).unwrap().bytes
    }
}
