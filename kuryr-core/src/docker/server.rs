//! The HTTP side of the plugin protocol.

use std::fs;
use std::path::PathBuf;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use axum::routing::post;
use tokio::net::UnixListener;

use super::{Driver, Reply};
use crate::{Error, ErrorKind, Result};

const CONTENT_TYPE: &str = "application/vnd.docker.plugins.v1.2+json";

/// A Unix socket on which Docker finds a plugin. Only its owner may connect.
#[derive(Debug)]
pub struct Server {
    listener: UnixListener,
    path: PathBuf,
}

impl Server {
    /// Where Docker looks for the plugin called `name`.
    pub fn plugin_path(name: &str) -> PathBuf {
        format!("/run/docker/plugins/{name}.sock").into()
    }

    /// Listens at `path`, in place of a dead daemon's socket but never of a live one's.
    pub async fn bind(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        Ok(Self { listener: crate::socket::listen(&path).await?, path })
    }

    /// Answers calls until `shutdown` completes, finishes those in progress, and removes the socket.
    pub async fn serve(
        self,
        driver: Driver,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let routes = Router::new().fallback(post(answer)).with_state(driver);
        let served = axum::serve(self.listener, routes).with_graceful_shutdown(shutdown).await;
        let _ = fs::remove_file(&self.path);
        served.map_err(|error| Error::new(ErrorKind::Host, "cannot serve Docker").caused_by(error))
    }
}

async fn answer(State(driver): State<Driver>, uri: Uri, body: Body) -> impl IntoResponse {
    let reply = match to_bytes(body, Driver::MAX_BODY).await {
        Ok(body) => driver.call(uri.path(), &body).await,
        Err(_) => Reply::too_large(),
    };
    let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], reply.body)
}
