use capve_seed::{Bootstrap, Format, Instance, Seed};

use crate::{
    fixtures::{CLOUD_CONFIG, full_network, instance, on_disk, seed, simple_network},
    tools::{BLKID, ISOINFO, printed, run},
};

const SECTOR: usize = 2048;

#[test]
fn blkid_finds_the_label_that_guests_look_for() {
    let mut blkid = BLKID.command();
    let image = on_disk(
        &seed(&simple_network(), Format::CloudConfig, CLOUD_CONFIG)
            .iso()
            .unwrap(),
    );
    let found = printed(
        blkid
            .args(["--probe", "--output", "export"])
            .arg(image.path()),
    );
    for line in ["LABEL=cidata", "TYPE=iso9660"] {
        assert!(found.lines().any(|each| each == line), "{found}");
    }
}

#[test]
fn isoinfo_reads_every_file_back_by_its_rock_ridge_and_joliet_name() {
    for length in [1, SECTOR - 1, SECTOR, SECTOR + 1, Bootstrap::MAX_BYTES] {
        let data: Vec<u8> = (0..=250).cycle().take(length).collect();
        let seed = seed(&full_network(), Format::CloudConfig, &data);
        let image = on_disk(&seed.iso().unwrap());
        for names in ["-R", "-J"] {
            let isoinfo = |arguments: &[&str]| {
                let mut command = ISOINFO.command();
                command.args([names, "-i"]).arg(image.path());
                run(command.args(arguments)).stdout
            };
            let listing = isoinfo(&["-f"]);
            assert_eq!(
                String::from_utf8(listing).unwrap(),
                "/meta-data\n/network-config\n/user-data\n/vendor-data\n"
            );
            for (name, contents) in seed.files() {
                let read = isoinfo(&["-x", &format!("/{name}")]);
                assert!(
                    read == contents,
                    "{name} differs with {names} and {length} bytes of data"
                );
            }
        }
    }
}

#[test]
fn equal_inputs_give_equal_files_and_an_image_of_one_size() {
    let [first, second] =
        [(); 2].map(|()| seed(&full_network(), Format::CloudConfig, CLOUD_CONFIG));
    assert!(first.files().eq(second.files()));
    assert_eq!(first.iso().unwrap().len(), second.iso().unwrap().len());
    assert_eq!(first.iso().unwrap().len() % SECTOR, 0);
}

#[test]
fn each_input_changes_the_files() {
    let bootstrap = Bootstrap::new(Format::CloudConfig, CLOUD_CONFIG.to_vec()).unwrap();
    let moved = Instance {
        proxmox_node: Some("pve2".to_owned()),
        ..instance()
    };
    let original = seed(&simple_network(), Format::CloudConfig, CLOUD_CONFIG);
    for changed in [
        Seed::render(&moved, &simple_network(), &bootstrap).unwrap(),
        seed(&full_network(), Format::CloudConfig, CLOUD_CONFIG),
        seed(&simple_network(), Format::CloudConfig, b"#cloud-config\n"),
    ] {
        assert!(changed.files().ne(original.files()));
    }
}
