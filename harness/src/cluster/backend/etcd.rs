//! The few calls to etcd that a reset needs, through its JSON gateway.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::util::error::{Context, Result};

const ROOT: &str = "/registry/";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    key: String,
    pub mod_revision: String,
    /// In base64.
    pub value: String,
}

/// Keys are written without the API server's prefix: `pods/default/a`.
#[derive(Clone)]
pub struct Etcd {
    client: reqwest::Client,
    url: String,
}

impl Etcd {
    pub fn over_socket(socket: &Path) -> Result<Self> {
        let client = reqwest::Client::builder()
            .unix_socket(socket)
            .tls_certs_only([])
            .build()
            .context("reaching etcd")?;
        Ok(Self {
            client,
            url: "http://localhost".into(),
        })
    }

    /// `identity` is a client's certificate and key, in PEM like `authority`.
    pub fn over_tls(address: &str, authority: &str, identity: &str) -> Result<Self> {
        crate::cluster::client::api::install_tls();
        let authority = reqwest::Certificate::from_pem(authority.as_bytes())
            .context("reading etcd's certificate")?;
        let identity = reqwest::Identity::from_pem(identity.as_bytes())
            .context("reading etcd's client key")?;
        let client = reqwest::Client::builder()
            .tls_certs_only([authority])
            .identity(identity)
            .no_proxy()
            .http1_only()
            .build();
        Ok(Self {
            client: client.context("reaching etcd")?,
            url: format!("https://{address}"),
        })
    }

    pub async fn entries(&self, with_values: bool) -> Result<BTreeMap<String, Entry>> {
        #[derive(Deserialize)]
        struct Range {
            kvs: Vec<Entry>,
        }
        let range: Range = self
            .call(
                "range",
                json!({"key": encoded(""), "range_end": end_of(""), "keys_only": !with_values}),
            )
            .await?;
        let keyed = |entry: Entry| {
            let key = String::from_utf8(BASE64.decode(&entry.key).ok()?).ok()?;
            Some((key.strip_prefix(ROOT)?.to_owned(), entry))
        };
        Ok(range.kvs.into_iter().filter_map(keyed).collect())
    }

    /// Returns the revision of the write.
    pub async fn put(&self, key: &str, entry: &Entry) -> Result<String> {
        let reply: Value = self
            .call("put", json!({"key": encoded(key), "value": entry.value}))
            .await?;
        Ok(reply["header"]["revision"]
            .as_str()
            .unwrap_or_default()
            .into())
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.call::<Value>("deleterange", json!({"key": encoded(key)}))
            .await
            .map(drop)
    }

    /// Deletes all keys that start with `prefix`, which ends in a slash.
    pub async fn delete_below(&self, prefix: &str) -> Result<()> {
        self.call::<Value>(
            "deleterange",
            json!({"key": encoded(prefix), "range_end": end_of(prefix)}),
        )
        .await
        .map(drop)
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, request: Value) -> Result<T> {
        let response = self
            .client
            .post(format!("{}/v3/kv/{method}", self.url))
            .body(request.to_string())
            .send()
            .await;
        let body = response
            .and_then(reqwest::Response::error_for_status)
            .context("asking etcd")?
            .bytes()
            .await;
        serde_json::from_slice(&body.context("asking etcd")?).context("reading etcd's answer")
    }
}

fn encoded(key: &str) -> String {
    BASE64.encode(format!("{ROOT}{key}"))
}

/// `0` is the character after `/`.
fn end_of(prefix: &str) -> String {
    BASE64.encode(format!(
        "{}0",
        format!("{ROOT}{prefix}").trim_end_matches('/')
    ))
}
