//! What the client relies on Proxmox VE to do. Each case runs on the simulator and, when asked, on
//! a real installation: see the crate's README.

#![cfg(test)]

mod accounts;
mod agent;
mod cleanup;
mod coverage;
mod endpoints;
mod ha;
mod hosts;
mod images;
mod outages;
mod power;
mod reads;
mod real;
mod simulated;
mod site;
mod staged;
mod storage;
mod vms;

use capve_sim::config::Version::{V8, V9};

use crate::{simulated::Login, site::Case};

/// The cases after the semicolon need an administrator.
macro_rules! contract {
    ($($module:ident::$case:ident),*; $($admin_module:ident::$admin_case:ident),*) => {
        contract!(@simulated v8_token, V8, Token, $($module::$case)*);
        contract!(@simulated v9_token, V9, Token, $($module::$case)*);
        contract!(@simulated v8_password, V8, Password, $($module::$case)* $($admin_module::$admin_case)*);
        contract!(@simulated v9_password, V9, Password, $($module::$case)* $($admin_module::$admin_case)*);

        const CASES: &[(&str, Case)] = &[
            $((stringify!($case), |site| Box::pin($module::$case(site))),)*
            $((stringify!($admin_case), |site| Box::pin($admin_module::$admin_case(site))),)*
        ];
    };
    (@simulated $name:ident, $version:ident, $login:ident, $($module:ident::$case:ident)*) => {
        mod $name {
            use super::*;
            $(
                #[tokio::test]
                async fn $case() {
                    simulated::run($version, Login::$login, |site| Box::pin($module::$case(site))).await;
                }
            )*
        }
    };
}

contract![
    reads::the_server_tells_its_version_time_and_identity,
    reads::the_caller_sees_its_own_privileges,
    reads::the_inventory_has_the_template_and_its_node,
    reads::storages_are_listed_as_they_are_set_up,
    reads::a_host_tells_its_hardware,
    reads::ids_are_free_or_taken,
    reads::missing_things_have_their_kinds,
    reads::wrong_credentials_are_unauthorized,
    reads::a_wrong_pin_is_refused_with_the_right_one,
    storage::an_image_is_uploaded_attached_ejected_and_deleted,
    storage::an_upload_replaces_a_file_but_a_probe_does_not,
    storage::a_disk_grows_but_does_not_shrink,
    storage::a_disk_is_added_changed_and_freed,
    vms::a_clone_is_a_task_that_takes_its_id,
    vms::a_snapshot_is_cloned,
    vms::a_new_vm_becomes_a_template,
    vms::a_linked_clone_inherits_protection_and_takes_no_storage,
    vms::settings_read_back_as_written,
    vms::a_stale_or_wrong_update_is_refused,
    power::a_vm_is_started_stopped_and_destroyed,
    power::a_cold_change_is_pending_until_the_vm_stops,
    power::a_running_vm_gives_up_its_cd_and_grows_its_disk,
    power::a_start_fails_when_the_cd_is_gone,
    power::a_stop_overrules_a_shutdown_that_hangs,
    agent::an_agent_that_is_off_or_silent_is_unavailable,
    agent::the_agent_answers_once_the_guest_has_booted,
    images::a_download_is_verified_and_imported,
    images::a_failed_download_says_why_and_leaves_nothing,
    hosts::a_vm_is_unknown_to_another_host_but_its_id_is_taken_there,
    hosts::a_clone_reaches_another_host_only_on_shared_storage,
    hosts::a_stopped_vm_migrates_with_its_disks_but_not_with_a_local_cd,
    hosts::an_upload_for_another_host_is_a_task_of_this_one,
    outages::a_locked_vm_can_only_be_read,
    outages::a_host_without_quorum_answers_but_changes_nothing,
    outages::a_silent_host_is_unreachable,
    outages::a_clone_onto_a_full_storage_frees_its_id,
    outages::a_storage_that_is_down_is_named,
    outages::a_restricted_tag_is_named_in_the_refusal;
    power::a_failed_start_names_the_missing_bridge,
    ha::a_vm_is_confined_and_released,
    ha::ha_starts_a_vm_and_guards_it_until_it_is_purged,
    accounts::a_token_has_its_users_rights_until_it_expires_or_is_removed,
    accounts::a_pools_keeper_passes_on_only_what_it_has_and_only_there,
    accounts::a_pool_with_a_vm_cannot_be_removed
];
