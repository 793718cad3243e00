//! Properties of the values that are read from text.

use std::net::IpAddr;

use neutron_types::{IpRange, MacAddr, PortId};
use proptest::prelude::*;
use serde_json::json;

proptest! {
    #[test]
    fn two_addresses_are_a_range_if_they_are_in_order(start: IpAddr, end: IpAddr, gap in " {0,2}") {
        let range = format!("{start}{gap}-{gap}{end}").parse::<IpRange>().ok();
        let is_valid = start.is_ipv4() == end.is_ipv4() && start <= end;
        prop_assert_eq!(range.map(|it| (it.start(), it.end())), is_valid.then_some((start, end)));
        prop_assert_eq!(serde_json::from_value(json!({"start": start, "end": end})).ok(), range);
    }

    #[test]
    fn any_text_is_a_value_that_reads_back_or_is_refused_in_a_short_line(
        text in "[0-9a-fA-F:.+/ -]{0,20}|[:01-]{0,6}|([0-9a-f+é]{1,2}[:-]){5}..|(?s:.){0,300}",
    ) {
        let faults = [
            text.parse::<IpRange>().map(|it| it.to_string().parse() == Ok(it)),
            text.parse::<MacAddr>().map(|it| it.to_string() == text.to_lowercase().replace('-', ":")),
            text.parse::<PortId>().map(|it| it.to_string().parse() == Ok(it)),
        ];
        for fault in faults {
            let is_short = |line: String| line.len() < 1200 && !line.contains(char::is_control);
            prop_assert!(fault.unwrap_or_else(|fault| is_short(fault.to_string())));
        }
    }

    #[test]
    fn an_id_from_a_server_is_kept_exactly_up_to_its_limit(text in "[/-~é]{1,50}") {
        let id = serde_json::from_value::<PortId>(json!(text)).ok();
        prop_assert_eq!(id.map(|it| it.to_string()), (text.len() <= 40).then_some(text));
    }
}
