//! The HTTP side of the plugin protocol.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::IntoResponse;
use axum::routing::post;
use tokio::net::{TcpListener, UnixListener};

use super::{Driver, Reply};
use crate::{Error, ErrorKind, Result};

const CONTENT_TYPE: &str = "application/vnd.docker.plugins.v1.2+json";

/// Where Docker reaches a plugin.
#[derive(Debug)]
pub struct Server(pub(super) Listener);

#[derive(Debug)]
pub(super) enum Listener {
    Unix(UnixListener, PathBuf),
    Tcp(TcpListener),
    #[cfg(feature = "docker-tls")]
    Tls(super::tls::TlsListener),
}

impl Server {
    /// Where Docker looks for the plugin called `name`.
    pub fn plugin_path(name: &str) -> PathBuf {
        format!("/run/docker/plugins/{name}.sock").into()
    }

    /// Listens at `path` for its owner alone, in place of a dead daemon's socket but never of a
    /// live one's.
    pub async fn bind(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        Ok(Self(Listener::Unix(crate::socket::listen(&path).await?, path)))
    }

    /// Listens on TCP, for an engine that finds the plugin through a `.spec` file.
    ///
    /// The protocol has no authentication: whoever can connect acts with the driver's credentials.
    pub async fn bind_tcp(address: SocketAddr) -> Result<Self> {
        Ok(Self(Listener::Tcp(listen(address).await?)))
    }

    /// Answers calls until `shutdown` completes, finishes those in progress, and removes the socket.
    pub async fn serve(
        self,
        driver: Driver,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let routes = Router::new().fallback(post(answer)).with_state(driver);
        let served = match self.0 {
            Listener::Unix(listener, path) => {
                let served = axum::serve(listener, routes).with_graceful_shutdown(shutdown).await;
                let _ = fs::remove_file(path);
                served
            }
            Listener::Tcp(listener) => {
                axum::serve(listener, routes).with_graceful_shutdown(shutdown).await
            }
            #[cfg(feature = "docker-tls")]
            Listener::Tls(listener) => {
                axum::serve(listener, routes).with_graceful_shutdown(shutdown).await
            }
        };
        served.map_err(|error| Error::new(ErrorKind::Host, "cannot serve Docker").caused_by(error))
    }
}

pub(super) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let refused =
        |error| Error::new(ErrorKind::Host, format!("cannot listen on {address}")).caused_by(error);
    TcpListener::bind(address).await.map_err(refused)
}

async fn answer(
    State(driver): State<Driver>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> impl IntoResponse {
    let reply = match to_bytes(body, Driver::MAX_BODY).await {
        // Any web page can make a browser post to a port on loopback.
        Ok(_) if headers.contains_key(header::ORIGIN) => {
            Reply::failure(403, "browsers are not served")
        }
        Ok(body) => driver.call(uri.path(), &body).await,
        Err(_) => Reply::too_large(),
    };
    let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], reply.body)
}
