//! Generates the keys and tokens of one control plane. No two control planes share any.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use crate::util::error::{Context, Result};
use crate::util::hex::random_hex;
use crate::util::process::workspace::Workspace;

/// The components that are clients of the API server. Each gets the user name and the permissions
/// that it has in any cluster, because a webhook or a policy may depend on who is asking.
const CLIENT_COMPONENTS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];
const KEY_GENERATION_CONTEXT: &str = "making the cluster's keys";

/// The credentials that Landfall needs once the files are written.
pub struct Credentials {
    /// The bearer tokens of all users, which must not reach a report.
    pub tokens: Vec<String>,
    /// The kubeconfig of the scenario's user, who is a cluster administrator.
    pub kubeconfig: String,
}

impl Credentials {
    /// Generates credentials for an API server on `port`, and writes the files that the components'
    /// flags refer to.
    pub fn generate(workspace: &Workspace, port: u16) -> Result<Self> {
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])
            .context(KEY_GENERATION_CONTEXT)?;
        let certificate = serving.cert.pem();
        let cluster = json!({
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority-data": BASE64.encode(&certificate),
        });

        let admin = User::new("landfall".into(), "system:masters");
        let kubeconfig = admin.kubeconfig(&cluster);
        let mut users = vec![admin];
        for program in CLIENT_COMPONENTS {
            let user = User::new(format!("system:{program}"), "system:authenticated");
            workspace.write(&format!("{program}.kubeconfig"), user.kubeconfig(&cluster))?;
            users.push(user);
        }

        workspace.write("serving.crt", certificate)?;
        workspace.write("serving.key", serving.signing_key.serialize_pem())?;

        let service_account_key = rcgen::KeyPair::generate().context(KEY_GENERATION_CONTEXT)?;
        workspace.write("accounts.key", service_account_key.serialize_pem())?;
        workspace.write("accounts.pub", service_account_key.public_key_pem())?;

        let token_file: String = users.iter().map(User::token_file_line).collect();
        workspace.write("tokens.csv", token_file)?;
        workspace.write("kubeconfig", &kubeconfig)?;

        let tokens = users.into_iter().map(|user| user.token).collect();
        Ok(Self { tokens, kubeconfig })
    }
}

/// A user who authenticates with a static bearer token.
struct User {
    name: String,
    group: &'static str,
    token: String,
}

impl User {
    fn new(name: String, group: &'static str) -> Self {
        Self {
            name,
            group,
            token: random_hex::<24>(),
        }
    }

    /// Returns the user's line of the API server's token file: token, name, UID and group.
    fn token_file_line(&self) -> String {
        let Self { name, group, token } = self;
        format!("{token},{name},{name},{group}\n")
    }

    fn kubeconfig(&self, cluster: &Value) -> String {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "landfall",
            "clusters": [{"name": "landfall", "cluster": cluster}],
            "users": [{"name": "landfall", "user": {"token": self.token}}],
            "contexts": [{
                "name": "landfall",
                "context": {"cluster": "landfall", "user": "landfall"},
            }],
        });
        kubeconfig.to_string()
    }
}
