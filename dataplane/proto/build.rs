use std::{env, error::Error, fs, path::PathBuf};

const FILES: &[&str] = &[
    "google/rpc/error_details.proto",
    "google/spanner/admin/database/v1/spanner_database_admin.proto",
    "google/spanner/admin/instance/v1/spanner_instance_admin.proto",
    "google/spanner/v1/spanner.proto",
    "toji/v1/control.proto",
    "toji/v1/peer.proto",
    "toji/v1/transfer.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");
    let mut compiler = protox::Compiler::new(["protos"])?;
    compiler.include_imports(true).open_files(FILES)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names().type_name_domain(["."], "type.googleapis.com");
    config.btree_map(["."]).bytes([".toji"]).include_file("packages.rs");
    tonic_prost_build::configure()
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
