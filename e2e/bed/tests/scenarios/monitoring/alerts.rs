//! The alert rules, under promtool.

use anyhow::Result;
use capve_bed::{Monitoring, Object, block_on, parse_yaml};

const TESTS: &str = include_str!("alerts.yaml");
const MANUAL: &str = include_str!("../../../../../docs/reference/observability.md");

#[test]
fn every_alert_fires_when_it_should_and_not_before_and_is_in_the_manual() -> Result<()> {
    block_on(async {
        let monitoring = Monitoring::build().await?;
        monitoring.test_rules(TESTS).await?;

        let (rules, tests) = (monitoring.rules()?, Object(parse_yaml(TESTS)?.remove(0)));
        let cases = tests.items("/tests").iter();
        let cases: Vec<_> = cases
            .filter_map(|test| test["alert_rule_test"].as_array())
            .flatten()
            .collect();
        let rules = rules.items("/groups/0/rules");
        for rule in rules.iter().cloned().map(Object) {
            let (name, severity) = (rule.text("/alert"), rule.text("/labels/severity"));
            for fires in [true, false] {
                let mut own = cases.iter().filter(|case| case["alertname"] == name);
                let is_tested = own.any(|case| case["exp_alerts"][0].is_object() == fires);
                assert!(is_tested, "{name} has no test in which firing is {fires}");
            }
            let row = format!("| `{name}` | {severity} | {} |", rule.text("/for"));
            assert!(MANUAL.contains(&row), "the manual lacks {row}");
        }
        assert_eq!(MANUAL.matches("| `Capve").count(), rules.len());
        Ok(())
    })
}
