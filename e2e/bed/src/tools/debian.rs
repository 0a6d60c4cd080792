//! Programs from the system's APT archive, unpacked into the cache so that no root is needed.

use std::{
    env::consts::ARCH,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result};

use super::{Cache, on_path};
use crate::process::{Group, output};

/// Where packages put their programs. A user's `PATH` often lacks all but the first.
const DIRECTORIES: [&str; 6] = [
    "usr/bin",
    "usr/sbin",
    "sbin",
    "usr/libexec/netplan",
    "usr/lib/netplan",
    "lib/netplan",
];

/// A program from a Debian package: the system's own, or one that was unpacked.
#[derive(Clone, Debug)]
pub struct DebianProgram {
    /// The program's file.
    pub path: PathBuf,
    /// Where the program's packages were unpacked, or `None` for a system program.
    root: Option<PathBuf>,
}

impl DebianProgram {
    /// Finds `program`, and unpacks `package` if the system lacks it. Safe to run concurrently.
    pub async fn install(program: &str, package: &str) -> Result<Self> {
        if let Some(path) = under(Path::new("/"), program).or_else(|| on_path(program)) {
            return Ok(Self { path, root: None });
        }
        let (cache, name) = (Cache::open()?, format!("debian-{package}"));
        let root = cache.entry(&name, async |root| unpack(package, root).await);
        let root = root.await.with_context(|| {
            format!(
                "{program} is not installed, and APT cannot fetch the package {package}: install \
                 it with your system's package manager"
            )
        })?;
        let path = under(&root, program)
            .with_context(|| format!("the package {package} has no {program}"))?;
        Ok(Self {
            path,
            root: Some(root),
        })
    }

    /// A command that runs the program.
    pub fn command(&self) -> Command {
        self.with_its_packages(self.path.as_os_str())
    }

    /// An interpreter that can import the package's Python modules.
    pub fn python(&self) -> Command {
        self.with_its_packages(OsStr::new(match self.root {
            Some(_) => "python3",
            None => "/usr/bin/python3",
        }))
    }

    fn with_its_packages(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        if let Some(root) = &self.root {
            let (root, lib) = (root.display(), format!("lib/{ARCH}-linux-gnu"));
            let libraries = format!("{root}/usr/{lib}:{root}/usr/{lib}/systemd:{root}/{lib}");
            command
                .env("PATH", format!("{root}/usr/bin:/usr/bin"))
                .env("LD_LIBRARY_PATH", libraries)
                .env(
                    "PYTHONPATH",
                    format!("{root}/usr/lib/python3/dist-packages"),
                );
        }
        command
    }
}

fn under(root: &Path, program: &str) -> Option<PathBuf> {
    let candidates = DIRECTORIES.map(|directory| root.join(directory).join(program));
    candidates.into_iter().find(|path| path.is_file())
}

/// Unpacks a package into `root`, with those that it needs and the system lacks.
async fn unpack(package: &str, root: &Path) -> Result<()> {
    eprintln!("Unpacking the package {package} from the system's APT archive");
    let group = Group::new()?;
    let work = group.scratch();
    let (lists, archives) = (work.join("lists"), work.join("archives"));
    fs::create_dir_all(lists.join("partial"))?;
    fs::create_dir_all(archives.join("partial"))?;
    // The system's hooks tidy the system's own directories, which are not ours to touch.
    let settings = work.join("apt.conf");
    let text = format!(
        "Dir::State::Lists \"{}\"; Dir::Cache \"{}\"; Dir::Cache::Archives \"{}\";\n\
         Debug::NoLocking true;\n\
         #clear APT::Update::Pre-Invoke;\n\
         #clear APT::Update::Post-Invoke;\n\
         #clear APT::Update::Post-Invoke-Success;\n",
        lists.display(),
        work.display(),
        archives.display(),
    );
    fs::write(&settings, text)?;
    let download = [
        "install",
        "--download-only",
        "--reinstall",
        "--no-install-recommends",
        "--yes",
        package,
    ];
    for arguments in [&["update"][..], &download] {
        let mut apt = group.inheriting(Path::new("apt-get"));
        output(apt.arg("-c").arg(&settings).args(arguments), None).await?;
    }
    for entry in fs::read_dir(&archives)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            let mut dpkg = group.inheriting(Path::new("dpkg-deb"));
            output(dpkg.arg("--extract").arg(file).arg(root), None).await?;
        }
    }
    Ok(())
}
