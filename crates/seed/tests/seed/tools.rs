//! Finds the outside programs that judge a seed.
//!
//! One that is not installed is unpacked from the system's APT archive into the user's cache, which
//! needs no root. Where that fails too, its tests are skipped with a notice, or fail if `CI` is set.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::OnceLock,
};

const DIRECTORIES: [&str; 7] = [
    "usr/bin",
    "usr/sbin",
    "bin",
    "sbin",
    "usr/libexec/netplan",
    "usr/lib/netplan",
    "lib/netplan",
];

pub static BLKID: Tool = Tool::new("blkid", "util-linux");
pub static CLOUD_INIT: Tool = Tool::new("cloud-init", "cloud-init");
pub static IGNITION_VALIDATE: Tool = Tool::new("ignition-validate", "ignition");
pub static ISOINFO: Tool = Tool::new("isoinfo", "genisoimage");
pub static NETPLAN_GENERATE: Tool = Tool::new("generate", "netplan.io");
pub static NMCLI: Tool = Tool::new("nmcli", "network-manager");
pub static SSH_KEYGEN: Tool = Tool::new("ssh-keygen", "openssh-client");
pub static SYSTEMD_ANALYZE: Tool = Tool::new("systemd-analyze", "systemd");

pub struct Tool {
    program: &'static str,
    package: &'static str,
    location: OnceLock<Option<Location>>,
}

struct Location {
    program: PathBuf,
    /// Where its packages were unpacked, unless it is installed.
    root: Option<PathBuf>,
}

impl Location {
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let Some(root) = &self.root else {
            return command;
        };
        let libraries = format!("lib/{}-linux-gnu", env::consts::ARCH);
        let libraries = [
            root.join("usr").join(&libraries),
            root.join("usr").join(&libraries).join("systemd"),
            root.join(&libraries),
        ];
        command
            .env(
                "PATH",
                env::join_paths([root.join("usr/bin"), "/usr/bin".into()]).unwrap(),
            )
            .env("LD_LIBRARY_PATH", env::join_paths(libraries).unwrap())
            .env("PYTHONPATH", root.join("usr/lib/python3/dist-packages"));
        command
    }
}

impl Tool {
    const fn new(program: &'static str, package: &'static str) -> Self {
        Self {
            program,
            package,
            location: OnceLock::new(),
        }
    }

    /// `None` means that the test must be skipped.
    pub fn command(&self) -> Option<Command> {
        let location = self.location()?;
        // The script's first line names an interpreter that may only exist under `root`.
        if self.program == CLOUD_INIT.program && location.root.is_some() {
            let mut python = self.python()?;
            python.arg(&location.program);
            return Some(python);
        }
        Some(location.command(&location.program))
    }

    /// An interpreter that can import the package's modules.
    pub fn python(&self) -> Option<Command> {
        let location = self.location()?;
        let program = if location.root.is_some() {
            "python3"
        } else {
            "/usr/bin/python3"
        };
        Some(location.command(Path::new(program)))
    }

    fn location(&self) -> Option<&Location> {
        self.location.get_or_init(|| self.locate()).as_ref()
    }

    fn locate(&self) -> Option<Location> {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut on_path = env::split_paths(&path).map(|directory| directory.join(self.program));
        let installed = self.under(Path::new("/"));
        if let Some(program) = installed.or_else(|| on_path.find(|path| path.is_file())) {
            return Some(Location {
                program,
                root: None,
            });
        }
        let unpacked = unpack(self.package).and_then(|root| {
            let program = self.under(&root).ok_or(io::ErrorKind::NotFound)?;
            Ok(Location {
                program,
                root: Some(root),
            })
        });
        unpacked
            .inspect_err(|cause| self.report_missing(cause))
            .ok()
    }

    fn under(&self, root: &Path) -> Option<PathBuf> {
        let candidates = DIRECTORIES.map(|directory| root.join(directory).join(self.program));
        candidates.into_iter().find(|path| path.is_file())
    }

    fn report_missing(&self, cause: &io::Error) {
        let Self {
            program, package, ..
        } = self;
        let advice = format!("install the package {package} (cannot fetch it: {cause})");
        assert!(
            env::var_os("CI").is_none(),
            "{program} is missing: {advice}"
        );
        // Unlike `eprintln!`, this is not captured when the test passes.
        writeln!(io::stderr(), "SKIPPED the checks with {program}: {advice}").unwrap();
    }
}

/// Unpacks a package, with those that it needs and the system lacks, and returns their root.
fn unpack(package: &str) -> io::Result<PathBuf> {
    let setting = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let cache = setting("CAPVE_CACHE")
        .or_else(|| Some(setting("XDG_CACHE_HOME")?.join("capve")))
        .or_else(|| Some(env::home_dir()?.join(".cache/capve")))
        .ok_or_else(|| io::Error::other("there is no home directory"))?
        .join("validators");
    let lists = cache.join("lists");
    fs::create_dir_all(lists.join("partial"))?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    let root = cache.join(package);
    if root.exists() {
        return Ok(root);
    }

    let work = tempfile::tempdir_in(&cache)?;
    let archives = work.path().join("archives");
    fs::create_dir_all(archives.join("partial"))?;
    // The system's hooks tidy the system's own directories, which are not ours to touch.
    let settings = work.path().join("apt.conf");
    let text = format!(
        "Dir::State::Lists {lists:?}; Dir::Cache {work:?}; Dir::Cache::Archives {archives:?};\n\
         Debug::NoLocking true;\n\
         #clear APT::Update::Pre-Invoke;\n\
         #clear APT::Update::Post-Invoke;\n\
         #clear APT::Update::Post-Invoke-Success;\n",
        lists = lists.to_string_lossy(),
        work = work.path().to_string_lossy(),
        archives = archives.to_string_lossy(),
    );
    fs::write(&settings, text)?;
    let apt = |arguments: &[&str]| {
        checked(
            Command::new("apt-get")
                .arg("-c")
                .arg(&settings)
                .args(arguments),
        )
    };
    apt(&["update"])?;
    apt(&[
        "install",
        "--download-only",
        "--reinstall",
        "--no-install-recommends",
        "--yes",
        package,
    ])?;

    let staged = work.path().join("root");
    for entry in fs::read_dir(&archives)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            checked(
                Command::new("dpkg-deb")
                    .arg("--extract")
                    .arg(path)
                    .arg(&staged),
            )?;
        }
    }
    fs::rename(staged, &root)?;
    Ok(root)
}

fn checked(command: &mut Command) -> io::Result<Output> {
    let program = command.get_program().to_string_lossy().into_owned();
    let failure = |cause: &str| io::Error::other(format!("{program}: {}", cause.trim()));
    let output = command
        .output()
        .map_err(|error| failure(&error.to_string()))?;
    if output.status.success() {
        return Ok(output);
    }
    Err(failure(&String::from_utf8_lossy(
        &[output.stderr, output.stdout].concat(),
    )))
}

/// Runs a program that must succeed.
pub fn run(command: &mut Command) -> Output {
    checked(command).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs a program that must succeed, and returns all that it printed.
pub fn printed(command: &mut Command) -> String {
    let output = run(command);
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}
