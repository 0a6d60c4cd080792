//! What the client relies on Proxmox VE to do. Each case runs on the simulator and, when asked, on
//! a real installation: see the crate's README.

#![cfg(test)]

mod accounts;
mod disturbed;
mod endpoints;
mod ha;
mod hosts;
mod images;
mod reads;
mod simulated;
mod site;
mod storage;
mod vms;

use capve_sim::config::Version::{V8, V9};

use crate::simulated::Login;

macro_rules! contract {
    ($($module:ident::$case:ident),* $(,)?) => {
        contract!(@simulated v8_token, V8, Token, $($module::$case)*);
        contract!(@simulated v9_token, V9, Token, $($module::$case)*);
        contract!(@simulated v8_password, V8, Password, $($module::$case)*);
        contract!(@simulated v9_password, V9, Password, $($module::$case)*);

        mod real {
            $(
                #[tokio::test]
                #[ignore = "needs a Proxmox VE and the CAPVE_CONTRACT_* variables"]
                async fn $case() {
                    crate::site::run_on_real(crate::$module::$case).await;
                }
            )*
        }
    };
    (@simulated $name:ident, $version:ident, $login:ident, $($module:ident::$case:ident)*) => {
        mod $name {
            use super::*;
            $(
                #[tokio::test]
                async fn $case() {
                    simulated::run($version, Login::$login, $module::$case).await;
                }
            )*
        }
    };
}

contract![
    reads::the_server_tells_its_version_time_and_identity,
    reads::the_caller_sees_its_own_privileges,
    reads::the_inventory_has_the_template_and_its_node,
    reads::ids_are_free_or_taken,
    reads::missing_things_have_their_kinds,
    reads::a_wrong_token_is_unauthorized,
    storage::an_image_is_uploaded_attached_ejected_and_deleted,
    storage::a_disk_grows_but_does_not_shrink,
    storage::a_disk_is_added_and_its_options_are_changed,
    vms::a_new_vm_becomes_a_template,
    vms::a_running_vm_keeps_a_cold_change_pending,
    vms::a_clone_is_a_task_that_takes_its_id,
    vms::settings_read_back_as_written,
    vms::a_stale_or_wrong_update_is_refused,
    vms::a_vm_is_started_stopped_and_destroyed,
];
