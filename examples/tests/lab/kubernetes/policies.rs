//! NetworkPolicies over three namespaces, judged by real TCP and UDP between the pods.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};
use std::{fs, thread};

use lab_support::{Kube, eventually};
use serde_json::{Value, json};
use vif_binding::Netns;

use super::cluster;

/// Every pod answers on these, in TCP and in UDP.
const PORTS: [u16; 3] = [8001, 8002, 8003];
const ANSWER_WITHIN: Duration = Duration::from_millis(800);

/// The namespaces `red`, `blue` and `green`, each labelled with its colour.
struct Scene {
    kube: Kube,
    namespaces: BTreeMap<&'static str, String>,
    /// Pods such as `red/server`, the node, and Services, which send nothing.
    ends: BTreeMap<String, (IpAddr, Option<Netns>)>,
}

impl Scene {
    fn new() -> Self {
        let kube = cluster("");
        let namespaces = ["red", "blue", "green"].map(|colour| {
            let name = kube.namespace();
            kube.kubectl(&format!("label namespace {name} colour={colour}"));
            (colour, name)
        });
        let node = (Kube::NODE_IP.parse().unwrap(), Some(Netns::current().unwrap()));
        Self { kube, namespaces: namespaces.into(), ends: [("node".into(), node)].into() }
    }

    fn locate<'a>(&self, end: &'a str) -> (&str, &'a str) {
        let (colour, name) = end.split_once('/').unwrap();
        (&self.namespaces[colour], name)
    }

    /// The pod's `app` is its name without digits. It runs `first` before anything else.
    fn create(&self, end: &str, web_port: u16, first: &str) {
        let (namespace, name) = self.locate(end);
        let mut spec = Kube::web_spec();
        let container = &mut spec["containers"][0];
        let script = container["command"][2].as_str().unwrap();
        container["command"][2] = format!(": {namespace}/{name} ; {first} {script}").into();
        container["ports"] = json!([{"name": "web", "containerPort": web_port}]);
        container["readinessProbe"] = json!({"httpGet": {"port": 8000}, "periodSeconds": 2});
        let app = name.trim_end_matches(char::is_numeric);
        let metadata = json!({"name": name, "labels": {"app": app}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        self.kube.apply(namespace, pod);
    }

    /// The image has no tool for UDP, so the test opens its own sockets in the pod's namespace.
    fn enter(&mut self, end: &str) -> IpAddr {
        let (namespace, name) = self.locate(end);
        let ip = self.kube.ready(namespace, name).parse().unwrap();
        let marker = format!(": {namespace}/{name} ;");
        let processes = fs::read_dir("/proc").unwrap().map(|it| it.unwrap().path());
        let mut its = processes.filter(|it| {
            fs::read_to_string(it.join("cmdline")).is_ok_and(|it| it.contains(&marker))
        });
        let netns = Netns::open(its.next().unwrap().join("ns/net")).unwrap();
        self.ends.insert(end.into(), (ip, Some(netns)));
        ip
    }

    fn serve(&self, end: &str) {
        let (ip, netns) = &self.ends[end];
        for at in PORTS.map(|port| SocketAddr::new(*ip, port)) {
            let bind = || (TcpListener::bind(at).unwrap(), UdpSocket::bind(at).unwrap());
            let (tcp, udp) = netns.as_ref().unwrap().run(bind).unwrap();
            thread::spawn(move || tcp.incoming().flatten().for_each(|mut it| drop(it.write(b"!"))));
            thread::spawn(move || {
                while let Ok((_, from)) = udp.recv_from(&mut [0]) {
                    let _ = udp.send_to(b"!", from);
                }
            });
        }
    }

    /// Creates or replaces the policy `APP` on the pods that `end`, such as `red/server`, names.
    fn policy(&self, end: &str, mut spec: Value) {
        let (namespace, name) = self.locate(end);
        if spec["podSelector"].is_null() {
            spec["podSelector"] = app(name);
        }
        let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
            "metadata": {"name": name}, "spec": spec});
        self.kube.apply(namespace, policy);
    }

    fn kubectl(&self, colour: &str, words: &str) {
        self.kube.kubectl(&format!("-n {} {words}", self.namespaces[colour]));
    }

    /// Whether a verdict holds: `FROM > TO tcp PORT` for an answer, and `!` for `>` for none.
    fn holds(&self, verdict: &str) -> bool {
        let [from, sign, to, protocol, port] = verdict.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{verdict:?} is no verdict");
        };
        let to = SocketAddr::new(self.ends[to].0, port.parse().unwrap());
        let talk = || {
            if protocol == "tcp" {
                let mut stream = TcpStream::connect_timeout(&to, ANSWER_WITHIN)?;
                stream.set_read_timeout(Some(ANSWER_WITHIN))?;
                return stream.read_exact(&mut [0]);
            }
            let socket = UdpSocket::bind("0.0.0.0:0")?;
            socket.set_read_timeout(Some(ANSWER_WITHIN))?;
            socket.send_to(b"?", to)?;
            socket.recv(&mut [0]).map(drop)
        };
        self.ends[from].1.as_ref().unwrap().run(talk).unwrap().is_ok() == (sign == ">")
    }

    /// Waits until all verdicts hold at once, twice in a row. They are separated by commas.
    #[track_caller]
    fn expect(&self, scenario: &str, verdicts: &str) {
        let (started, mut passes) = (Instant::now(), 0);
        while passes < 2 {
            let wrong: Vec<_> = thread::scope(|scope| {
                let verdicts = verdicts.split(',').map(str::trim);
                let tries: Vec<_> =
                    verdicts.map(|it| (it, scope.spawn(|| self.holds(it)))).collect();
                tries
                    .into_iter()
                    .filter_map(|(it, held)| (!held.join().unwrap()).then_some(it))
                    .collect()
            });
            passes = if wrong.is_empty() { passes + 1 } else { 0 };
            let is_late = started.elapsed() > Duration::from_secs(120);
            assert!(wrong.is_empty() || !is_late, "{scenario}: {wrong:?}");
            thread::sleep(Duration::from_millis(100));
        }
        println!("{scenario}: {:.1?}", started.elapsed());
    }

    fn in_neutron(&self) -> Vec<Value> {
        let ours = |kind| self.kube.cloud.marked(kind, "instance=policies");
        [ours("security-groups"), ours("address-groups")].concat()
    }
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

fn colour(name: &str) -> Value {
    json!({"matchLabels": {"colour": name}})
}

fn egress(rules: Value) -> Value {
    json!({"policyTypes": ["Egress"], "egress": rules})
}

#[test]
#[ignore = "needs the lab"]
fn policies_give_kubernetes_verdicts_through_crashes_and_leave_nothing() {
    let mut scene = Scene::new();
    let pods = ["red/server", "blue/server", "red/client", "blue/client", "green/client"];
    for pod in pods {
        scene.create(pod, if pod == "blue/server" { 8002 } else { 8001 }, "");
    }
    for pod in pods {
        scene.enter(pod);
        scene.serve(pod);
    }
    scene.expect(
        "no policy",
        "green/client > red/server tcp 8001, red/server > blue/client udp 8002",
    );

    ingress_scenarios(&scene);
    egress_scenarios(&scene);
    through_a_service(&mut scene);
    new_pods(&mut scene);

    // The controller dies as a change begins, and then misses the end of every policy.
    scene.policy(
        "red/server",
        json!({"ingress": [{"from": [{"namespaceSelector": colour("green")}]}]}),
    );
    scene.policy("green/client", egress(json!([{"ports": [{"port": 8003}]}])));
    scene.kube.restart_controller();
    scene.expect(
        "a controller killed midway",
        "green/client > red/server tcp 8003, green/client ! red/server tcp 8001,
         red/client ! red/server tcp 8001",
    );
    scene.kube.controller.kill();
    assert!(!scene.in_neutron().is_empty());
    for colour in ["red", "blue", "green"] {
        scene.kubectl(colour, "delete networkpolicies --all");
    }
    scene.kube.restart_controller();
    scene.expect(
        "no policy again",
        "blue/client > red/server tcp 8002, green/client > red/server udp 8001",
    );
    eventually("nothing of the policies was left", || {
        scene.in_neutron().is_empty()
            && scene.kube.get("kube-system", "configmap/kuryr-network-policy").is_none()
    });
}

fn ingress_scenarios(scene: &Scene) {
    let admit = |scenario, rules: Value, verdicts| {
        scene.policy("red/server", json!({"ingress": rules}));
        scene.expect(scenario, verdicts);
    };
    admit(
        "deny all, but for the node",
        json!([]),
        "red/client ! red/server tcp 8001, blue/client ! red/server udp 8001,
         node > red/server tcp 8001, red/server > blue/server tcp 8001",
    );
    admit(
        "a pod selector",
        json!([{"from": [{"podSelector": app("client")}]}]),
        "red/client > red/server tcp 8001, red/client > red/server udp 8002,
         blue/client ! red/server tcp 8001",
    );
    admit(
        "a namespace selector",
        json!([{"from": [{"namespaceSelector": colour("blue")}]}]),
        "blue/client > red/server tcp 8001, blue/server > red/server udp 8001,
         red/client ! red/server tcp 8001, green/client ! red/server udp 8001",
    );
    scene.kubectl(
        "green",
        &format!("label --overwrite namespace {} colour=blue", scene.namespaces["green"]),
    );
    scene.expect(
        "a namespace relabelled",
        "green/client > red/server udp 8001, red/client ! red/server tcp 8001",
    );
    scene.kubectl(
        "green",
        &format!("label --overwrite namespace {} colour=green", scene.namespaces["green"]),
    );
    admit(
        "both selectors in one peer",
        json!([{"from": [{"namespaceSelector": colour("blue"), "podSelector": app("client")}]}]),
        "blue/client > red/server tcp 8001, blue/server ! red/server tcp 8001,
         red/client ! red/server tcp 8001, green/client ! red/server tcp 8001",
    );
    let not_blue =
        json!({"matchExpressions": [{"key": "colour", "operator": "NotIn", "values": ["blue"]}]});
    admit(
        "an expression, and one TCP port",
        json!([{"from": [{"namespaceSelector": not_blue}], "ports": [{"port": 8002}]}]),
        "green/client > red/server tcp 8002, red/client > red/server tcp 8002,
         blue/client ! red/server tcp 8002, green/client ! red/server tcp 8001,
         green/client ! red/server udp 8002",
    );
    admit(
        "a range of UDP ports, from anywhere",
        json!([{"ports": [{"protocol": "UDP", "port": 8001, "endPort": 8002}]}]),
        "blue/client > red/server udp 8001, blue/client > red/server udp 8002,
         blue/client ! red/server udp 8003, blue/client ! red/server tcp 8001",
    );
    let except = ["red/client", "green/client"].map(|it| format!("{}/32", scene.ends[it].0));
    admit(
        "a block with two exceptions",
        json!([{"from": [{"ipBlock": {"cidr": "10.250.0.0/24", "except": except}}]}]),
        "blue/client > red/server tcp 8003, red/client ! red/server tcp 8003,
         green/client ! red/server udp 8001",
    );
    admit(
        "a named port",
        json!([{"ports": [{"port": "web"}]}]),
        "green/client > red/server tcp 8001, blue/client ! red/server tcp 8002,
         blue/client ! red/server udp 8001",
    );
    let udp = json!([{"from": [{"podSelector": {}}], "ports": [{"protocol": "UDP"}]}]);
    scene.policy("red/all", json!({"podSelector": {}, "ingress": udp}));
    scene.expect(
        "two policies add up",
        "green/client > red/server tcp 8001, red/client > red/server udp 8003,
         red/server > red/client udp 8001, green/client ! red/client tcp 8001",
    );
    scene.kubectl("red", "delete networkpolicy all");
    admit(
        "an empty rule",
        json!([{}]),
        "green/client > red/server udp 8003, blue/server > red/server tcp 8002,
         green/client > red/client tcp 8001",
    );
}

fn egress_scenarios(scene: &Scene) {
    let permit = |scenario, rules: Value, verdicts| {
        scene.policy("blue/client", egress(rules));
        scene.expect(scenario, verdicts);
    };
    permit(
        "no egress",
        json!([]),
        "blue/client ! red/server tcp 8001, blue/client ! blue/server udp 8001,
         red/client > blue/client tcp 8001",
    );
    permit(
        "egress to a port that each pod numbers its own way",
        json!([{"to": [{"namespaceSelector": {}, "podSelector": app("server")}], "ports": [{"port": "web"}]}]),
        "blue/client > red/server tcp 8001, blue/client > blue/server tcp 8002,
         blue/client ! red/server tcp 8002, blue/client ! blue/server tcp 8001,
         blue/client ! red/client tcp 8001",
    );
    scene.policy("red/server", json!({"ingress": [{"ports": [{"port": 8002}, {"port": 8003}]}]}));
    permit(
        "both ends must agree",
        json!([{"to": [{"namespaceSelector": colour("red")}], "ports": [{"port": 8001, "endPort": 8002}]}]),
        "blue/client > red/server tcp 8002, blue/client ! red/server tcp 8001,
         blue/client ! red/server tcp 8003, blue/client ! blue/server tcp 8002",
    );
    scene.kubectl("blue", "label --overwrite pod client app=free");
    scene.expect(
        "a pod relabelled",
        "blue/client > red/server tcp 8003, blue/client ! red/server tcp 8001",
    );
    scene.kubectl("blue", "label --overwrite pod client app=client");
}

fn through_a_service(scene: &mut Scene) {
    let ports = json!([
        {"name": "a", "port": 80, "targetPort": 8002},
        {"name": "b", "port": 8002, "targetPort": 8003},
    ]);
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front"},
        "spec": {"selector": {"app": "server"}, "ports": ports}});
    scene.kube.apply(&scene.namespaces["red"], service);
    let service = scene.kube.get(&scene.namespaces["red"], "service/front").unwrap();
    let vip = lab_support::text(&service["spec"], "clusterIP").parse().unwrap();
    scene.ends.insert("front".into(), (vip, None));
    scene.expect(
        "egress through a Service, judged on its endpoint",
        "blue/client > front tcp 80, blue/client ! front tcp 8002, green/client > front tcp 8002",
    );
    scene.policy("red/server", json!({"ingress": [{"from": [{"podSelector": app("client")}]}]}));
    scene.expect(
        "ingress through a Service, judged on its client, and back to the pod itself",
        "red/client > front tcp 80, green/client ! front tcp 80, red/server > front tcp 80",
    );
    scene.kubectl("red", "delete service front");
}

fn new_pods(scene: &mut Scene) {
    // The second finds a warm port in the first one's groups.
    let forbidden = scene.ends["green/client"].0;
    let first = format!("timeout 2 wget -qO- http://{forbidden}:8000/ || echo isolated;");
    let mut warm = Vec::new();
    for (pod, is_warm) in [("blue/client1", false), ("blue/client2", true)] {
        scene.create(pod, 8001, &first);
        let ip = scene.enter(pod);
        let (namespace, name) = scene.locate(pod);
        let log = scene.kube.kubectl(&format!("logs -n {namespace} {name}"));
        assert!(log.lines().any(|line| line == "isolated"), "{log}");
        let port = super::pods::port_with(&scene.kube, &ip.to_string());
        assert!(!is_warm || warm.iter().any(|it: &Value| it["id"] == port["id"]));
        eventually("the pod's groups had a pool", || {
            warm = scene.kube.cloud.marked("ports", "instance=node.lab-node");
            warm.retain(|it| it["device_id"] == "" && groups(it) == groups(&port));
            is_warm || warm.len() == 3
        });
    }
    scene.expect(
        "new pods",
        "blue/client1 > red/client tcp 8001, blue/client2 ! green/client tcp 8001",
    );

    let annotations = json!({"kuryr/security-groups": "default"});
    let metadata = json!({"labels": {"app": "client"}, "annotations": annotations});
    scene.kube.pod(&scene.namespaces["blue"], "reopened", metadata);
    scene.kube.event(&scene.namespaces["blue"], "pod/reopened", "they would reopen it");
    scene.kubectl("blue", "delete pod reopened client1 client2 --wait=false");
}

fn groups(port: &Value) -> Vec<String> {
    let mut ids: Vec<_> =
        port["security_groups"].as_array().unwrap().iter().map(Value::to_string).collect();
    ids.sort();
    ids
}
