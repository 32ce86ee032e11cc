//! A temporary folder in which commands run, so that tests name files by short relative paths.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::process::Process;

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The folder is kept for inspection when the test fails.
pub struct Sandbox {
    folder: TempDir,
    /// The state folder is in the system's temporary folder, since `run` refuses a place that
    /// others can write.
    state: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix_in("sandbox-", env!("CARGO_TARGET_TMPDIR")).unwrap();
        let private = fs::Permissions::from_mode(0o700);
        let state = tempfile::Builder::new().permissions(private).tempdir().unwrap();
        let sandbox = Self { folder, state };
        fs::create_dir(sandbox.temporary_folder()).unwrap();
        sandbox
    }

    /// A sandbox that holds these files of `corpus/clang-N`, under their base names.
    pub fn with_corpus(clang: u32, files: &str) -> Self {
        let sandbox = Self::new();
        sandbox.add_corpus(clang, files);
        sandbox
    }

    pub fn add_corpus(&self, clang: u32, files: &str) {
        for file in files.split_whitespace() {
            let source = project_root().join(format!("corpus/clang-{clang}/{file}"));
            let bytes =
                fs::read(&source).unwrap_or_else(|error| panic!("{}: {error}", source.display()));
            self.write(file.rsplit('/').next().unwrap(), bytes);
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The `TMPDIR` of every command.
    pub fn temporary_folder(&self) -> PathBuf {
        self.path("scratch")
    }

    /// The `XDG_STATE_HOME` of every command.
    pub fn state_folder(&self) -> &Path {
        self.state.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        match fs::read(self.path(name)) {
            Ok(bytes) => bytes,
            Err(error) => panic!("{name}: {error}"),
        }
    }

    /// Everything under `folder`, sorted, by the names that `read` takes. Folders end in `/`.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.path(folder)).unwrap().map(Result::unwrap) {
            let name = Path::new(folder).join(entry.file_name()).display().to_string();
            if entry.file_type().unwrap().is_dir() {
                files.extend(self.files(&name));
                files.push(name + "/");
            } else {
                files.push(name);
            }
        }
        files.sort();
        files
    }

    /// The process ids that scripts have added to the file `processes`.
    pub fn processes(&self) -> Vec<String> {
        let ids = fs::read_to_string(self.path("processes")).unwrap_or_default();
        ids.split_whitespace().map(str::to_owned).collect()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Process<'_> {
        Process::new(self, program)
    }

    pub fn fatsaw(&self, arguments: &str) -> Process<'_> {
        self.command(env!("CARGO_BIN_EXE_fatsaw")).args(arguments)
    }

    /// fatsaw with no signal ignored, whatever the caller of the tests has set.
    pub fn interruptible_fatsaw(&self, arguments: &str) -> Process<'_> {
        let env = self.command("env").arg("--default-signal");
        env.arg(env!("CARGO_BIN_EXE_fatsaw")).args(arguments)
    }

    /// Runs a command line without a shell, and returns its output. The command must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
        self.command(program).args(arguments).succeeds().text()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("files kept in {}", self.folder.path().display());
            self.folder.disable_cleanup(true);
        }
    }
}
