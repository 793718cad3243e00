use crate::{attempt, lab_var, unique};

/// The lab's one image.
pub const IMAGE: &str = "lab/busybox";

/// One test's view of a Docker engine. Its containers and networks go when it is dropped.
///
/// Arguments are given as one text, split at spaces.
#[derive(Debug, Clone)]
pub struct Docker {
    host: String,
    label: String,
}

impl Docker {
    /// The lab's engine.
    pub fn of_lab() -> Self {
        Self::at(&lab_var("DOCKER_HOST"))
    }

    /// The engine at `host`, such as `unix:///run/docker.sock`.
    pub fn at(host: &str) -> Self {
        Self { host: host.into(), label: unique("test=") }
    }

    /// Where its API is.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Any command, with `last` as further arguments that are not split.
    pub fn attempt(&self, arguments: &str, last: &[&str]) -> Result<String, String> {
        let docker = ["docker", "-H", &self.host].into_iter();
        attempt(
            &docker
                .chain(arguments.split_whitespace())
                .chain(last.iter().copied())
                .collect::<Vec<_>>(),
        )
    }

    /// A command that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        match self.attempt(arguments, &[]) {
            Ok(output) => output,
            Err(errors) => panic!("docker {arguments}: {errors}"),
        }
    }

    /// `docker network create` with a new name. Gives the network's id.
    pub fn try_network(&self, flags: &str) -> Result<String, String> {
        self.attempt(
            &format!("network create --label {} {flags} {}", self.label, unique("net-")),
            &[],
        )
    }

    /// A network's name. Docker 20.10 drops `--mac-address` if `--net` gives the id.
    pub fn name_of(&self, network: &str) -> String {
        self.run(&format!("network inspect -f {{{{.Name}}}} {network}"))
    }

    /// Starts a container that serves its own host name over HTTP on port 80. Gives its id.
    pub fn try_start(&self, flags: &str) -> Result<String, String> {
        let script = "hostname >/tmp/index.html; exec httpd -f -p 80 -h /tmp";
        self.attempt(&format!("run -d --label {} {flags} {IMAGE} sh -c", self.label), &[script])
    }

    /// Like [`try_start`](Self::try_start), which must succeed.
    #[track_caller]
    pub fn start(&self, flags: &str) -> String {
        self.try_start(flags).unwrap()
    }

    /// Runs a shell script as the first thing in a new container, and removes the container.
    pub fn once(&self, flags: &str, script: &str) -> Result<String, String> {
        self.attempt(&format!("run --rm --label {} {flags} {IMAGE} sh -ec", self.label), &[script])
    }

    /// Runs a shell script in a container.
    pub fn exec(&self, container: &str, script: &str) -> Result<String, String> {
        self.attempt(&format!("exec {container} sh -ec"), &[script])
    }

    /// A field, such as `IPAddress`, of each of a container's endpoints, with spaces between.
    pub fn endpoint(&self, container: &str, field: &str) -> String {
        let format = format!("{{{{range .NetworkSettings.Networks}}}}{{{{.{field}}}}} {{{{end}}}}");
        self.attempt(&format!("inspect {container} -f"), &[&format]).unwrap()
    }

    /// Removes this test's containers and networks now.
    pub fn clear(&self) {
        for (list, remove) in [("ps -a", "rm -f"), ("network ls", "network rm")] {
            let ids = self.attempt(&format!("{list} -q --filter label={}", self.label), &[]);
            // One by one: Docker 20.10 can miscount endpoints that leave at once, and then never
            // removes their network.
            for id in ids.unwrap_or_default().split_whitespace() {
                if let Err(error) = self.attempt(&format!("{remove} {id}"), &[]) {
                    eprintln!("docker {remove} {id}: {error}");
                }
            }
        }
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        self.clear();
    }
}
