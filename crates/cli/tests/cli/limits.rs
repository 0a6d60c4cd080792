//! Input that is very large, or that expands from a few lines.

use crate::support::*;

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\n";

/// Runs `doctor` without credentials, so that it connects to nothing.
fn doctor(manifest: &str) -> Ran {
    run(&mut capve(&["doctor", "-f", "-", "-o", "json"]), manifest)
}

fn beside_cluster(data: &str) -> Ran {
    doctor(&format!("{CLUSTER}---\n{CONFIG_MAP}{data}\n"))
}

fn repeated(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

#[test]
fn nesting_is_read_up_to_its_limit_and_refused_past_it() {
    let flow = |depth| format!("data: {}{}", "[".repeat(depth), "]".repeat(depth));
    let block = |depth| format!("data:\n{}x", "- ".repeat(depth));
    for nested in [flow, block] {
        assert_eq!(beside_cluster(&nested(99)).out, doctor(CLUSTER).out);
        for depth in [100, 1000, 100_000] {
            beside_cluster(&nested(depth)).says(2, &["stdin:", "limit of 100 levels"]);
        }
    }
}

#[test]
fn what_multiplies_a_small_file_is_refused_with_the_limit() {
    let (long, many) = ("k".repeat(100_000), |item: &str| item.repeat(30_000));
    let doubled = repeated(40, |n| format!("a{0}: &a{0} [*a{n}, *a{n}]\n", n + 1));
    for (data, limit) in [
        (format!("a0: &a0 x\n{doubled}"), "anchors or aliases"),
        (
            format!("a: &a {long}\nb: [{}]", many("*a,")),
            "32 MiB of text",
        ),
        (
            format!("? {long}\n: [{}]", many("1,")),
            "128 MiB for the paths",
        ),
    ] {
        beside_cluster(&data).says(2, &["stdin:", limit]);
    }
}

#[test]
fn a_large_template_that_very_many_refer_to_is_refused() {
    let key = format!(
        "      ? {}\n      : [{}]\n",
        "k".repeat(10_000),
        "1,".repeat(1000)
    );
    let pool = CLUSTER.split("---\n").nth(3).unwrap();
    let pools = repeated(20, |n| {
        format!("---\n{}", pool.replace("workers", &n.to_string()))
    });
    doctor(&format!("{CLUSTER}{key}{pools}")).says(2, &["limit of 128 MiB of templates"]);
}

#[test]
fn a_file_that_never_ends_is_refused() {
    let setup = [
        "setup",
        "--url",
        "https://127.0.0.1:1",
        "--root-ca",
        "/dev/zero",
    ];
    for arguments in [&["doctor", "-f", "/dev/zero"][..], &setup] {
        run(&mut capve(arguments), "").says(2, &["/dev/zero", "limit of 32 MiB"]);
    }
}

#[test]
fn many_documents_aliases_and_comments_are_within_the_limits() {
    let document = format!("---\n{CONFIG_MAP}a: &a {{b: c}}\nd: {{<<: *a}}\n");
    let aliases = format!(
        "a: &a x\nb:\n{}{}",
        "# note\n".repeat(100),
        "- *a\n".repeat(1000)
    );
    let ran = beside_cluster(&format!("{aliases}{}", document.repeat(3000)));
    assert_eq!((ran.err, ran.out), (String::new(), doctor(CLUSTER).out));
}

#[test]
fn variables_on_very_many_lines_give_a_report_of_bounded_size() {
    let lines = repeated(2000, |n| format!("  k{n}: [${{V}}]\n"));
    let ran = doctor(&edited(CLUSTER, &[("spec:\n", &format!("spec:\n{lines}"))]));
    assert_eq!(ran.each("problems", "reason"), ["UnexpandedVariable"; 1000]);
    ran.says(1, &["limit of 1000 findings"]);
}

#[test]
fn a_long_value_is_refused_by_the_schema_or_quoted_in_part() {
    let long = "x".repeat(100_000);
    let ran = doctor(&edited(
        CLUSTER,
        &[("ceph", &format!("{long}\n      format: {long}"))],
    ));
    ran.says(1, &["storage: takes at most 4096 characters", "format: "]);
    assert!(ran.out.len() < 20_000);
}
