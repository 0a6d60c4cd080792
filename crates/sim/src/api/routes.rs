//! Every route: its parameters (see [`super::params`]), its declared privileges and its handler.

use Need::{AnyOf, Custom, Login, Nothing};

use super::{
    Call, access, acl, agent, clone, cluster, config, cpu, create, destroy, download, ha,
    ha_confinements, migrate, nodes, pci, pools, power, qemu, rights, storage, tags, tasks, upload,
    users,
};
use crate::{
    wire::{Answer, Params, Result},
    world::World,
};

type Handler = fn(&mut World, &mut Call) -> Result<Answer>;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub params: &'static str,
    pub need: Need,
    pub handler: Handler,
}

/// What is checked before parameters and existence.
pub enum Need {
    Nothing,
    Login,
    /// One of these privileges on an ACL path, whose last part may name a parameter.
    AnyOf(&'static str, &'static [&'static str]),
    Custom(fn(&World, &Params) -> Result<()>),
}

const fn vm(privileges: &'static [&'static str]) -> Need {
    AnyOf("/vms/{vmid}", privileges)
}

const fn store(privileges: &'static [&'static str]) -> Need {
    AnyOf("/storage/{storage}", privileges)
}

const AUDIT: Need = vm(&["VM.Audit"]);
const POWER: Need = vm(&["VM.PowerMgmt"]);
const CONFIGURE: Need = vm(&[
    "VM.Config.Disk",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.HWType",
    "VM.Config.Options",
    "VM.Config.Cloudinit",
]);
const AGENT_QUERY: Need =
    Custom(|world, params| rights::agent(world, params, Some("VM.GuestAgent.Audit")));
const AGENT_READ: Need =
    Custom(|world, params| rights::agent(world, params, Some("VM.GuestAgent.FileRead")));
const AGENT_EXEC: Need = Custom(|world, params| rights::agent(world, params, None));
const BROWSE: Need = store(&["Datastore.Audit", "Datastore.AllocateSpace"]);
const POOL_ADMIN: Need = AnyOf("/pool/{poolid}", &["Pool.Allocate"]);
const ROLE_ADMIN: Need = AnyOf("/access", &["Sys.Modify"]);
const TOKEN_ADMIN: Need = Custom(users::may_manage_tokens);
const SITE_AUDIT: Need = AnyOf("/", &["Sys.Audit"]);
const HA_ADMIN: Need = AnyOf("/", &["Sys.Console"]);

macro_rules! routes {
    ($($method:ident $path:literal $need:expr, $handler:path, $params:literal;)*) => {
        &[$(Route { method: stringify!($method), path: $path, params: $params, need: $need, handler: $handler }),*]
    };
}

pub static ROUTES: &[Route] = routes! {
    GET "/version" Login, cluster::version, "";
    POST "/access/ticket" Nothing, access::ticket, "username! password! realm new-format:bool";
    GET "/access/permissions" Login, access::permissions, "path userid";
    GET "/access/users" Login, users::list, "";
    GET "/access/users/{userid}" Custom(users::may_read), users::read, "";
    POST "/access/users" Custom(users::may_create), users::create, "userid!:user comment";
    DELETE "/access/users/{userid}" Custom(users::may_remove), users::remove, "";
    POST "/access/users/{userid}/token/{tokenid}" TOKEN_ADMIN, users::create_token,
        "comment expire:0.. privsep:bool";
    PUT "/access/users/{userid}/token/{tokenid}" TOKEN_ADMIN, users::update_token,
        "comment expire:0.. privsep:bool";
    DELETE "/access/users/{userid}/token/{tokenid}" TOKEN_ADMIN, users::remove_token, "";
    GET "/access/roles" Login, acl::roles, "";
    POST "/access/roles" ROLE_ADMIN, acl::create_role, "roleid!:role privs";
    PUT "/access/roles/{roleid}" ROLE_ADMIN, acl::update_role, "privs";
    DELETE "/access/roles/{roleid}" ROLE_ADMIN, acl::remove_role, "";
    GET "/access/acl" Login, acl::list, "";
    PUT "/access/acl" Custom(acl::may_update), acl::update,
        "path! roles! users tokens propagate:bool delete:bool";

    GET "/cluster/resources" Login, cluster::resources, "type:vm|storage|node|sdn";
    GET "/cluster/nextid" Login, cluster::next_id, "vmid:vmid";
    GET "/cluster/status" SITE_AUDIT, cluster::status, "";
    GET "/cluster/tasks" Login, tasks::cluster_list, "";
    GET "/cluster/ha/resources" SITE_AUDIT, ha::list, "type:ct|vm";
    POST "/cluster/ha/resources" HA_ADMIN, ha::add,
        "sid! state:started|stopped|enabled|disabled|ignored type:ct|vm comment group failback:bool@9 \
         max_relocate:0.. max_restart:0..";
    GET "/cluster/ha/resources/{sid}" SITE_AUDIT, ha::read, "";
    PUT "/cluster/ha/resources/{sid}" HA_ADMIN, ha::update,
        "state:started|stopped|enabled|disabled|ignored comment group failback:bool@9 \
         max_relocate:0.. max_restart:0.. delete";
    DELETE "/cluster/ha/resources/{sid}" HA_ADMIN, ha::remove, "purge:bool@9";
    GET "/cluster/ha/groups" SITE_AUDIT, ha_confinements::list, "";
    POST "/cluster/ha/groups" HA_ADMIN, ha_confinements::add,
        "group!:id nodes!:hosts restricted:bool nofailback:bool comment type:group";
    GET "/cluster/ha/groups/{group}" SITE_AUDIT, ha_confinements::read, "";
    PUT "/cluster/ha/groups/{group}" HA_ADMIN, ha_confinements::update,
        "nodes:hosts restricted:bool nofailback:bool comment";
    DELETE "/cluster/ha/groups/{group}" HA_ADMIN, ha_confinements::remove, "";
    GET "/cluster/ha/rules" SITE_AUDIT, ha_confinements::list, "type:node-affinity";
    POST "/cluster/ha/rules" HA_ADMIN, ha_confinements::add,
        "rule!:id type!:node-affinity resources! nodes!:hosts strict:bool comment";
    GET "/cluster/ha/rules/{rule}" SITE_AUDIT, ha_confinements::read, "";
    PUT "/cluster/ha/rules/{rule}" HA_ADMIN, ha_confinements::update,
        "type!:node-affinity resources nodes:hosts strict:bool comment";
    DELETE "/cluster/ha/rules/{rule}" HA_ADMIN, ha_confinements::remove, "";
    GET "/cluster/mapping/pci" Login, pci::mappings, "";
    GET "/cluster/options" Login, tags::cluster_options, "";
    GET "/storage" Login, storage::definitions, "type";

    GET "/pools" Login, pools::list, "poolid type:qemu|lxc|storage";
    POST "/pools" POOL_ADMIN, pools::create, "poolid!:pool comment";
    PUT "/pools" POOL_ADMIN, pools::update, "poolid! comment vms storage delete:bool allow-move:bool";
    DELETE "/pools" POOL_ADMIN, pools::remove, "poolid!";
    GET "/pools/{poolid}" AnyOf("/pool/{poolid}", &["Pool.Audit"]), pools::read, "type:qemu|lxc|storage";
    PUT "/pools/{poolid}" POOL_ADMIN, pools::update, "comment vms storage delete:bool allow-move:bool";
    DELETE "/pools/{poolid}" POOL_ADMIN, pools::remove, "";

    GET "/nodes" Login, cluster::nodes, "";
    GET "/nodes/{node}/status" AnyOf("/nodes/{node}", &["Sys.Audit"]), nodes::status, "";
    GET "/nodes/{node}/version" Login, cluster::version, "";
    GET "/nodes/{node}/certificates/info" Login, nodes::certificates, "";
    GET "/nodes/{node}/capabilities/qemu/cpu" Login, cpu::models, "";
    GET "/nodes/{node}/hardware/pci/{pci-id-or-mapping}/mdev" AnyOf("/", &["Sys.Audit", "Sys.Modify"]),
        pci::mediated_types, "";
    GET "/nodes/{node}/network" Login, nodes::network,
        "type:bridge|bond|eth|alias|vlan|OVSBridge|OVSBond|OVSPort|OVSIntPort|vnet|any_bridge|any_local_bridge";

    GET "/nodes/{node}/tasks" Login, tasks::list,
        "source:archive|active|all start:0.. limit:0.. typefilter vmid:vmid userfilter since:0.. \
         until:0.. statusfilter errors:bool";
    GET "/nodes/{node}/tasks/{upid}/status" Login, tasks::status, "";
    GET "/nodes/{node}/tasks/{upid}/log" Login, tasks::log, "start:0.. limit:0..";
    DELETE "/nodes/{node}/tasks/{upid}" Login, tasks::stop, "";

    GET "/nodes/{node}/lxc" Login, qemu::list_containers, "";
    GET "/nodes/{node}/qemu" Login, qemu::list, "full:bool";
    POST "/nodes/{node}/qemu" Login, create::create,
        "vmid!:vmid pool start:bool bwlimit:0.. ha-managed:bool@9 CONFIG";
    DELETE "/nodes/{node}/qemu/{vmid}" vm(&["VM.Allocate"]), destroy::destroy,
        "purge:bool destroy-unreferenced-disks:bool skiplock:bool";
    GET "/nodes/{node}/qemu/{vmid}/config" AUDIT, config::read, "current:bool snapshot";
    PUT "/nodes/{node}/qemu/{vmid}/config" CONFIGURE, config::put,
        "delete revert digest force:bool skiplock:bool CONFIG";
    POST "/nodes/{node}/qemu/{vmid}/config" CONFIGURE, config::post,
        "delete revert digest force:bool skiplock:bool background_delay:1..30 CONFIG";
    GET "/nodes/{node}/qemu/{vmid}/pending" AUDIT, config::pending, "";
    PUT "/nodes/{node}/qemu/{vmid}/resize" vm(&["VM.Config.Disk"]), config::resize,
        "disk!:disk size!:size digest skiplock:bool";
    GET "/nodes/{node}/qemu/{vmid}/snapshot" AUDIT, qemu::snapshots, "";
    POST "/nodes/{node}/qemu/{vmid}/clone" Custom(rights::clone), clone::clone,
        "newid!:vmid name:dns description pool full:bool storage format:raw|qcow2|vmdk target \
         snapname bwlimit:0..";
    POST "/nodes/{node}/qemu/{vmid}/migrate" vm(&["VM.Migrate"]), migrate::migrate,
        "target! targetstorage online:bool with-local-disks:bool bwlimit:0..";
    POST "/nodes/{node}/qemu/{vmid}/template" vm(&["VM.Allocate"]), create::template, "";
    GET "/nodes/{node}/qemu/{vmid}/status/current" AUDIT, qemu::status, "";
    POST "/nodes/{node}/qemu/{vmid}/status/start" POWER, power::start, "timeout:0.. skiplock:bool";
    POST "/nodes/{node}/qemu/{vmid}/status/stop" POWER, power::stop,
        "timeout:0.. overrule-shutdown:bool keepActive:bool skiplock:bool";
    POST "/nodes/{node}/qemu/{vmid}/status/shutdown" POWER, power::shutdown,
        "timeout:0.. forceStop:bool keepActive:bool skiplock:bool";
    POST "/nodes/{node}/qemu/{vmid}/status/resume" POWER, power::resume, "skiplock:bool";

    POST "/nodes/{node}/qemu/{vmid}/agent/ping" AGENT_QUERY, agent::ping, "";
    GET "/nodes/{node}/qemu/{vmid}/agent/get-osinfo" AGENT_QUERY, agent::os_info, "";
    GET "/nodes/{node}/qemu/{vmid}/agent/network-get-interfaces" AGENT_QUERY, agent::interfaces, "";
    POST "/nodes/{node}/qemu/{vmid}/agent/exec" AGENT_EXEC, agent::exec, "command!:array input-data";
    GET "/nodes/{node}/qemu/{vmid}/agent/exec-status" AGENT_EXEC, agent::exec_status, "pid!:0..";
    GET "/nodes/{node}/qemu/{vmid}/agent/file-read" AGENT_READ, agent::file_read, "file!";

    GET "/nodes/{node}/storage" Login, storage::list, "content storage enabled:bool target format:bool";
    GET "/nodes/{node}/storage/{storage}/status" BROWSE, storage::status, "";
    GET "/nodes/{node}/storage/{storage}/content" BROWSE, storage::content, "content vmid:vmid";
    POST "/nodes/{node}/storage/{storage}/content" store(&["Datastore.AllocateSpace"]), storage::allocate,
        "filename! size! vmid!:vmid format:raw|qcow2|subvol|vmdk";
    GET "/nodes/{node}/storage/{storage}/content/{volume}" Login, storage::volume, "";
    DELETE "/nodes/{node}/storage/{storage}/content/{volume}" Login, storage::remove, "delay:1..30";
    POST "/nodes/{node}/storage/{storage}/upload" store(&["Datastore.AllocateTemplate"]), upload::upload,
        "content!:iso|vztmpl|import filename! checksum checksum-algorithm:md5|sha1|sha224|sha256|sha384|sha512";
    POST "/nodes/{node}/storage/{storage}/download-url" Custom(rights::download), download::download,
        "url!:url content!:iso|vztmpl|import filename! compression verify-certificates:bool checksum \
         checksum-algorithm:md5|sha1|sha224|sha256|sha384|sha512";
};

type Placeholders = Vec<(&'static str, String)>;

pub fn find(method: &str, path: &str) -> Option<(&'static Route, Placeholders)> {
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let route = ROUTES
        .iter()
        .find(|route| route.method == method && fits(route.path, &parts))?;
    let values = route
        .path
        .split('/')
        .skip(1)
        .enumerate()
        .filter_map(|(index, pattern)| {
            let name = pattern.strip_prefix('{')?.strip_suffix('}')?;
            Some((
                name,
                if name == "volume" {
                    parts[index..].join("/")
                } else {
                    parts[index].into()
                },
            ))
        });
    Some((route, values.collect()))
}

/// A volume id has slashes of its own, so `{volume}` takes the rest of the path.
fn fits(template: &str, parts: &[&str]) -> bool {
    let mut parts = parts.iter();
    let same = |pattern: &str| {
        parts
            .next()
            .is_some_and(|part| pattern == *part || pattern.starts_with('{'))
    };
    template.split('/').skip(1).all(same)
        && (parts.next().is_none() || template.ends_with("{volume}"))
}

pub fn exists(template: &str) -> bool {
    ROUTES.iter().any(|route| route.path == template)
}
