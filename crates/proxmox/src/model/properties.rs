//! Property tests of the parsers.

use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
};

use crate::{
    Drive, MacAddr, NetDevice, PropertyString, Smbios, Tags, Upid, VmConfig, VolumeId,
    testing::{UPID, seeded},
};

/// Short texts made mostly of the characters that the formats give a meaning.
const AWKWARD: &str = "[abé1,=;: \n\t]{0,4}";

/// Parts of real property strings in any order, with some that are not.
const NEAR_PROPERTIES: &str = "(((virtio|macaddr|bridge|tag|mtu|model|uuid|x) ?=)?\
    (virtio|tag|bridge|BC:24:11:00:00:0[aF]|[+0]?[0-9]{1,5}|0{8}(-0{4}){3}-0{11}[aF]|\\PC{0,2}),){0,4}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn whatever_is_read_from_a_property_string_is_written_back(text in NEAR_PROPERTIES) {
        if let Ok(read) = text.parse::<PropertyString>() {
            prop_assert_eq!(read.to_string().parse::<PropertyString>()?, read);
        }
        if let Ok(read) = text.parse::<Smbios>() {
            prop_assert_eq!(read.to_property()?.to_string().parse::<Smbios>()?, read);
        }
        if let Ok(read) = text.parse::<NetDevice>() {
            prop_assert_eq!(read.to_property()?.to_string().parse::<NetDevice>()?, read);
        }
    }

    #[test]
    fn a_property_that_was_accepted_reads_back_as_itself(
        default in AWKWARD,
        pairs in vec((AWKWARD, AWKWARD), 0..24),
    ) {
        let mut written = PropertyString::default();
        let has_default = written.set_default_value(&default).is_ok();
        for (key, value) in pairs {
            let before = written.clone();
            if written.set(&key, &value).is_ok() {
                prop_assert_eq!(written.get(&key), Some(&*value));
            } else {
                prop_assert_eq!(&written, &before);
            }
        }
        let read: PropertyString = written.to_string().parse()?;
        prop_assert_eq!(read.default_value(), has_default.then_some(&*default));
        prop_assert_eq!(read, written);
    }

    #[test]
    fn properties_keep_every_key_in_any_order(
        pairs in btree_map("[a-z_-]{1,8}", "[a-zA-Z0-9:;/+=.]{1,12}", 0..8),
    ) {
        let parts: Vec<_> = pairs.iter().rev().map(|(k, v)| format!("{k}={v}")).collect();
        let read: PropertyString = parts.join(",").parse()?;
        prop_assert!(read.iter().eq(pairs.iter().map(|(k, v)| (&**k, &**v))));
    }

    #[test]
    fn a_network_device_reads_back_as_itself(
        model in "virtio|e1000|vmxnet3",
        mac in option::of(any::<[u8; 6]>().prop_map(MacAddr)),
        bridge in option::of("[a-z][a-z0-9.]{0,8}"),
        (vlan, mtu, queues) in any::<(Option<u16>, Option<u16>, Option<u16>)>(),
        other in "(firewall=1,)?(rate=1\\.5,)?(trunks=1;2-5)?",
    ) {
        let device = NetDevice { model, mac, bridge, vlan, mtu, queues, other: other.parse()? };
        prop_assert_eq!(device.to_property()?.to_string().parse::<NetDevice>()?, device);
    }

    #[test]
    fn a_task_id_gives_back_what_it_was_made_of(
        node in "[a-z]([a-z0-9-]{0,8}[a-z0-9])?",
        (pid, pstart, start) in (any::<u32>(), 0..1_u64 << 36, any::<u32>()),
        kind in "[a-z]{1,10}",
        id in "([0-9]{3,9}(@[a-z]{2,5})?)?",
        user in "[a-zé.]{1,6}@pve(![a-z]{2,6})?",
    ) {
        let text = format!("UPID:{node}:{pid:08X}:{pstart:08X}:{start:08X}:{kind}:{id}:{user}:");
        let upid: Upid = text.parse()?;
        let parts = (upid.node().as_str(), upid.kind(), upid.id(), upid.user());
        prop_assert_eq!(parts, (&*node, &*kind, &*id, &*user));
        prop_assert_eq!((upid.start_time(), upid.as_str()), (i64::from(start), &*text));
    }

    #[test]
    fn a_damaged_task_id_is_refused_or_still_whole(
        at in 0..UPID.len(), cut in 0..3_usize, noise in AWKWARD,
    ) {
        let text = format!("{}{noise}{}", &UPID[..at], UPID.get(at + cut..).unwrap_or(""));
        if let Ok(upid) = text.parse::<Upid>() {
            let (head, kind, id, user) = (upid.node(), upid.kind(), upid.id(), upid.user());
            let (head, tail) = (format!("UPID:{head}:"), format!(":{kind}:{id}:{user}:"));
            prop_assert!(text.starts_with(&head) && text.ends_with(&tail));
            prop_assert_eq!(text.matches(':').count(), 8);
        }
    }

    #[test]
    fn tags_that_were_accepted_read_back_as_themselves(candidates in vec("[aB1_+;, =-]{0,3}", 0..12)) {
        let mut tags = Tags::default();
        let accepted: Vec<_> = candidates.iter().filter(|tag| tags.insert(tag).is_ok()).collect();
        let read = Tags::from_list(&tags.to_string());
        prop_assert!(accepted.iter().all(|tag| read.contains(tag)));
        prop_assert_eq!(read, tags);
    }

    #[test]
    fn no_value_makes_a_parser_panic(
        text in "(size=|uuid=|order=|tag=|ceph:|vm-|[0-9]{1,45}|[,./=T-]|\\PC){0,8}",
    ) {
        let keys = ["agent", "boot", "memory", "net0", "scsi0", "smbios1"];
        let config = VmConfig::from_iter(keys.map(|key| (key, &text)));
        let _ = (config.agent_enabled(), config.boot_order(), config.memory_mib());
        let _ = (config.nets(), config.smbios(), config.drives().values().any(Drive::is_cloud_init));
        let _ = format!("none,size={text}").parse::<Drive>();
        if let Ok(volume) = format!("ceph:{text}").parse::<VolumeId>() {
            let _ = volume.owner();
            prop_assert_eq!(volume.name(), text);
        }
    }
}
