//! The envelope in which Kubernetes sends and stores an object as protobuf.

use prost::Message;

/// The bytes with which every such message starts.
const MAGIC: &[u8] = b"k8s\0";

/// Kubernetes' `runtime.Unknown`.
#[derive(Message)]
pub struct Envelope {
    #[prost(message, optional, tag = "1")]
    pub type_meta: Option<TypeMeta>,
    /// The object itself.
    #[prost(bytes, tag = "2")]
    pub raw: Vec<u8>,
}

#[derive(Message)]
pub struct TypeMeta {
    #[prost(string, tag = "1")]
    pub api_version: String,
    #[prost(string, tag = "2")]
    pub kind: String,
}

impl Envelope {
    /// Returns `None` for anything else, such as JSON.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes.strip_prefix(MAGIC)?).ok()
    }
}
