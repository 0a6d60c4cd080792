//! A Proxmox VE simulator.
