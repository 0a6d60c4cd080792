//! The login with which `capve setup` reads Proxmox, as opposed to the token that it proposes.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, IsTerminal},
    path::PathBuf,
};

use capve_plan::credentials::Access;

use crate::{
    exit::{Exit, Failure, OrExit},
    input,
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Proxmox")]
pub struct Login {
    /// The Proxmox to look at
    #[arg(long, env = "PROXMOX_URL", hide_env_values = true)]
    url: String,

    /// Look as this user, such as root@pam, with the password in PROXMOX_PASSWORD or typed in
    /// [default: the token in PROXMOX_TOKEN and PROXMOX_SECRET]
    #[arg(long, env = "PROXMOX_USERNAME", value_name = "USER@REALM")]
    username: Option<String>,

    /// Accept the certificate with this SHA-256 fingerprint
    #[arg(long, env = "PROXMOX_FINGERPRINT")]
    fingerprint: Option<String>,

    /// Trust this CA, such as a copy of /etc/pve/pve-root-ca.pem [default: PROXMOX_ROOT_CA]
    #[arg(long, value_name = "FILE")]
    root_ca: Option<PathBuf>,
}

impl Login {
    /// Returns the endpoint and credentials, and the PEM text of the CA if one was given.
    pub fn access(&self) -> Result<(Access, Option<String>), Failure> {
        let variable = |key: &str| std::env::var(format!("PROXMOX_{}", key.to_uppercase())).ok();
        let read = |path: &PathBuf| {
            let bytes = File::open(path).and_then(input::read);
            (bytes.and_then(|bytes| io::read_to_string(bytes.as_slice())))
                .or_exit(Exit::Usage, format!("cannot read {}", path.display()))
        };
        let root_ca = self.root_ca.as_ref().map(read).transpose()?;
        let root_ca = root_ca.or(variable("root_ca"));

        let mut texts = vec![
            ("url", Some(self.url.clone())),
            ("fingerprint", self.fingerprint.clone()),
            ("root_ca", root_ca.clone()),
            ("insecure", variable("insecure")),
        ];
        match (&self.username, variable("token")) {
            (Some(user), _) => {
                let password = variable("password").map_or_else(|| ask_password(user), Ok)?;
                texts.push(("username", Some(user.clone())));
                texts.push(("password", Some(password)));
            }
            (None, Some(token)) => {
                texts.extend([("token", Some(token)), ("secret", variable("secret"))]);
            }
            (None, None) => {
                let message = "give a login to look with: --username root@pam, or PROXMOX_TOKEN and PROXMOX_SECRET";
                return Err(Failure::usage(message));
            }
        }

        let given =
            (texts.iter()).filter_map(|(key, text)| Some((*key, text.as_ref()?.as_bytes())));
        let given: BTreeMap<_, _> = given.collect();
        let access = Access::parse("the flags and PROXMOX_ variables", &given);
        let access = access.map_err(|cause| Failure::usage(cause.message))?;
        Ok((access, root_ca))
    }
}

fn ask_password(user: &str) -> Result<String, Failure> {
    if !io::stdin().is_terminal() {
        let message = "--username needs PROXMOX_PASSWORD, or a terminal";
        return Err(Failure::usage(message));
    }
    rpassword::prompt_password(format!("Password of {user}: "))
        .or_exit(Exit::Usage, "cannot read the password")
}
