//! A minimal etcd client, with the few calls that a reset needs. It uses etcd's JSON gateway.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::{Certificate, Client, Identity, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::client::api::{REQUEST_TIMEOUT, install_tls};
use crate::util::error::{Context, Result};

/// The prefix under which the API server stores all objects.
const REGISTRY_PREFIX: &str = "/registry/";

/// A key and its value, as the JSON gateway returns them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// The full key, in base64.
    key: String,
    /// The revision of the last write to the key.
    pub mod_revision: String,
    /// The stored object, in base64.
    pub value: String,
}

impl Entry {
    /// Decodes the key and strips [`REGISTRY_PREFIX`]. Returns `None` for any other kind of key.
    fn relative_key(&self) -> Option<String> {
        let bytes = BASE64.decode(&self.key).ok()?;
        let key = String::from_utf8(bytes).ok()?;
        key.strip_prefix(REGISTRY_PREFIX).map(String::from)
    }
}

/// The answer to a read.
#[derive(Deserialize)]
struct Range {
    #[serde(default)]
    kvs: Vec<Entry>,
}

/// A client for the etcd of one control plane.
///
/// Its methods take and return keys without the API server's prefix, such as `pods/default/a`.
#[derive(Clone)]
pub struct Etcd {
    client: Client,
    url: String,
}

impl Etcd {
    /// Makes a client for an etcd that listens on a Unix socket, without TLS.
    pub fn from_socket(socket: &Path) -> Result<Self> {
        let client = Client::builder()
            .unix_socket(socket)
            .tls_certs_only([])
            .build()
            .context("reaching etcd")?;
        Ok(Self {
            client,
            url: "http://localhost".into(),
        })
    }

    /// Makes a client for an etcd that requires mutual TLS.
    ///
    /// `ca_pem` is the certificate authority. `identity_pem` is the client's certificate and key.
    pub fn from_tls_address(address: &str, ca_pem: &str, identity_pem: &str) -> Result<Self> {
        install_tls();
        let authority =
            Certificate::from_pem(ca_pem.as_bytes()).context("reading etcd's certificate")?;
        let identity =
            Identity::from_pem(identity_pem.as_bytes()).context("reading etcd's client key")?;

        let client = Client::builder()
            .tls_certs_only([authority])
            .identity(identity)
            .no_proxy()
            .http1_only()
            .build()
            .context("reaching etcd")?;
        Ok(Self {
            client,
            url: format!("https://{address}"),
        })
    }

    /// Lists everything that the API server has stored, by key. Unless `with_values` is set, each
    /// [`Entry::value`] is empty.
    pub async fn entries(&self, with_values: bool) -> Result<BTreeMap<String, Entry>> {
        let request = json!({
            "key": encode_key(""),
            "range_end": encode_range_end(""),
            "keys_only": !with_values,
        });
        let range: Range = self.call("range", request).await?;

        let entries = range.kvs.into_iter();
        Ok(entries
            .filter_map(|entry| Some((entry.relative_key()?, entry)))
            .collect())
    }

    /// Returns the revision and the stored bytes of one key, if it exists.
    pub async fn get(&self, key: &str) -> Result<Option<(String, Vec<u8>)>> {
        let range: Range = self.call("range", json!({"key": encode_key(key)})).await?;
        let Some(entry) = range.kvs.into_iter().next() else {
            return Ok(None);
        };
        let bytes = BASE64
            .decode(entry.value)
            .context("reading etcd's answer")?;
        Ok(Some((entry.mod_revision, bytes)))
    }

    /// Writes the entry's value to `key`, and returns the revision of the write.
    pub async fn put(&self, key: &str, entry: &Entry) -> Result<String> {
        let request = json!({"key": encode_key(key), "value": entry.value});
        let reply: Value = self.call("put", request).await?;
        let revision = reply["header"]["revision"].as_str().unwrap_or_default();
        Ok(revision.into())
    }

    /// Deletes one key. A missing key is not an error.
    pub async fn delete(&self, key: &str) -> Result<()> {
        let request = json!({"key": encode_key(key)});
        self.call::<Value>("deleterange", request).await?;
        Ok(())
    }

    /// Deletes all keys that start with `prefix`, which must end in a slash.
    pub async fn delete_prefix(&self, prefix: &str) -> Result<()> {
        let request = json!({"key": encode_key(prefix), "range_end": encode_range_end(prefix)});
        self.call::<Value>("deleterange", request).await?;
        Ok(())
    }

    /// Calls a method of etcd's key-value service.
    async fn call<T: DeserializeOwned>(&self, method: &str, request: Value) -> Result<T> {
        let response = self
            .client
            .post(format!("{}/v3/kv/{method}", self.url))
            .body(request.to_string())
            .timeout(REQUEST_TIMEOUT)
            .send()
            .await
            .and_then(Response::error_for_status)
            .context("asking etcd")?;
        let body = response.bytes().await.context("asking etcd")?;
        serde_json::from_slice(&body).context("reading etcd's answer")
    }
}

fn encode_key(key: &str) -> String {
    BASE64.encode(format!("{REGISTRY_PREFIX}{key}"))
}

/// Encodes the first key that sorts after all keys with this prefix. To get it, the final `/` is
/// replaced by the next character in ASCII, which is `0`.
fn encode_range_end(prefix: &str) -> String {
    let full_prefix = format!("{REGISTRY_PREFIX}{prefix}");
    BASE64.encode(format!("{}0", full_prefix.trim_end_matches('/')))
}
