//! Metrics in Prometheus' text format.
//!
//! The libraries have no registry. They log events with agreed fields, which are counted here:
//!
//! | Fields | Counted in |
//! |---|---|
//! | `call` and `seconds`, and `error` if it failed | `kuryr_call_duration_seconds` |
//! | `origin` | `kuryr_ports_acquired_total` |
//! | any, as a warning or an error | `kuryr_log_messages_total` |

use std::collections::BTreeMap;
use std::fmt::{Debug, Display, Write};
use std::sync::{Mutex, PoisonError};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

const BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];

/// A caller can make up the names of calls.
const MAX_SERIES: usize = 200;

static COUNTS: Mutex<Counts> =
    Mutex::new(Counts { calls: BTreeMap::new(), origins: BTreeMap::new(), warnings: 0, errors: 0 });

struct Counts {
    /// By name and outcome.
    calls: BTreeMap<(String, &'static str), Histogram>,
    origins: BTreeMap<String, u64>,
    warnings: u64,
    errors: u64,
}

#[derive(Default)]
struct Histogram {
    within: [u64; BUCKETS.len()],
    count: u64,
    sum: f64,
}

pub(super) struct Counting;

impl<S: Subscriber> Layer<S> for Counting {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut counts = COUNTS.lock().unwrap_or_else(PoisonError::into_inner);
        counts.warnings += u64::from(*event.metadata().level() == Level::WARN);
        counts.errors += u64::from(*event.metadata().level() == Level::ERROR);
        if let Some(origin) = fields.origin {
            *counts.origins.entry(origin).or_default() += 1;
        }
        let Some((call, seconds)) = fields.call.zip(fields.seconds) else { return };
        let key = (call, if fields.has_error { "error" } else { "ok" });
        if counts.calls.len() < MAX_SERIES || counts.calls.contains_key(&key) {
            let histogram = counts.calls.entry(key).or_default();
            histogram.count += 1;
            histogram.sum += seconds;
            for (count, bound) in histogram.within.iter_mut().zip(BUCKETS) {
                *count += u64::from(seconds <= bound);
            }
        }
    }
}

#[derive(Default)]
struct Fields {
    call: Option<String>,
    seconds: Option<f64>,
    origin: Option<String>,
    has_error: bool,
}

impl Visit for Fields {
    fn record_f64(&mut self, field: &Field, value: f64) {
        if field.name() == "seconds" {
            self.seconds = Some(value);
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "call" => self.call = Some(format!("{:.60}", value.trim_start_matches('/'))),
            "origin" => self.origin = Some(value.into()),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, _: &dyn Debug) {
        self.has_error |= field.name() == "error";
    }
}

/// One answer to a scrape.
#[derive(Debug)]
pub struct Page(String);

impl Page {
    /// Everything that has been counted so far.
    pub(super) fn new() -> Self {
        let mut page = Self(String::new());
        page.family("kuryr_build_info", "gauge", "The daemon's version.");
        page.sample("kuryr_build_info", &[("version", env!("CARGO_PKG_VERSION"))], 1);

        let counts = COUNTS.lock().unwrap_or_else(PoisonError::into_inner);
        let name = "kuryr_log_messages_total";
        page.family(name, "counter", "Warnings and errors, printed or not.");
        page.sample(name, &[("level", "warn")], counts.warnings);
        page.sample(name, &[("level", "error")], counts.errors);

        let name = "kuryr_ports_acquired_total";
        page.family(name, "counter", "Ports handed out, by whether one was ready.");
        counts.origins.iter().for_each(|(it, count)| page.sample(name, &[("origin", it)], count));

        let name = "kuryr_call_duration_seconds";
        page.family(name, "histogram", "How long calls took.");
        for ((call, outcome), histogram) in &counts.calls {
            let labels = [("call", call.as_str()), ("outcome", outcome)];
            let bounds = BUCKETS.iter().map(f64::to_string).chain(["+Inf".into()]);
            for (bound, count) in bounds.zip(histogram.within.iter().chain([&histogram.count])) {
                let labels = [labels[0], labels[1], ("le", &bound)];
                page.sample(&format!("{name}_bucket"), &labels, count);
            }
            page.sample(&format!("{name}_sum"), &labels, histogram.sum);
            page.sample(&format!("{name}_count"), &labels, histogram.count);
        }
        page
    }

    /// Adds a gauge that has no labels.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(name, &[], value);
    }

    /// Begins a metric of the type `kind`. Its samples must follow at once.
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    /// Adds one value.
    pub fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape = |it: &str| it.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> = labels.iter().map(|(k, v)| format!("{k}=\"{}\"", escape(v))).collect();
        let _ = match labels.is_empty() {
            true => writeln!(self.0, "{name} {value}"),
            false => writeln!(self.0, "{name}{{{}}} {value}", labels.join(",")),
        };
    }

    pub(super) fn into_text(self) -> String {
        self.0
    }
}
