//! The proxy's end of HTTP CONNECT, with which the API server's egress selector asks for a connection.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::util::error::{Context, Error, Result};

const READING: &str = "reading a request for a connection";
const ANSWERING: &str = "answering a request for a connection";

/// A request that has been read, and not yet answered.
pub struct Tunnel {
    pub host: String,
    pub port: u16,
    head: String,
    stream: BufReader<UnixStream>,
}

impl Tunnel {
    pub async fn request(stream: UnixStream) -> Result<Self> {
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await.context(READING)? == 0 {
                return Err(Error::new(format!("{READING}: it is cut short")));
            }
        }
        let address = head
            .strip_prefix("CONNECT ")
            .and_then(|rest| rest.split(' ').next()?.rsplit_once(':'));
        let (host, port) =
            address.ok_or_else(|| Error::new(format!("{READING}: it names no address")))?;
        let host = host.trim_matches(['[', ']']).to_owned();
        Ok(Self {
            host,
            port: port.parse().context(READING)?,
            head,
            stream,
        })
    }

    /// Says that the connection is made. The caller then plays the server.
    pub async fn accept(mut self) -> Result<BufReader<UnixStream>> {
        self.stream
            .write_all(b"HTTP/1.1 200 OK\r\n\r\n")
            .await
            .context(ANSWERING)?;
        Ok(self.stream)
    }

    /// Connects the client to `server` until either closes, or tells it why there is no server.
    pub async fn join(
        mut self,
        server: std::io::Result<impl AsyncRead + AsyncWrite + Unpin>,
    ) -> Result<()> {
        match server {
            Ok(mut server) => {
                let mut client = self.accept().await?;
                tokio::io::copy_bidirectional(&mut client, &mut server)
                    .await
                    .map(drop)
                    .context(ANSWERING)
            }
            Err(error) => {
                let refusal = format!("HTTP/1.1 502 {error}\r\n\r\n");
                self.stream
                    .write_all(refusal.as_bytes())
                    .await
                    .context(ANSWERING)
            }
        }
    }

    /// Leaves the request to another proxy.
    pub async fn pass_to(mut self, mut proxy: UnixStream) -> Result<()> {
        proxy
            .write_all(self.head.as_bytes())
            .await
            .context(ANSWERING)?;
        tokio::io::copy_bidirectional(&mut self.stream, &mut proxy)
            .await
            .map(drop)
            .context(ANSWERING)
    }
}
