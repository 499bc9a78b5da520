use toji_database::names::{self, DEFAULT_INSTANCE, INSTANCE_CONFIG, PROJECT};
use toji_database::{self as database, Error, Result};
use toji_proto::google::iam::v1 as iam;
use toji_proto::google::longrunning::Operation;
use toji_proto::google::spanner::admin::instance::v1::instance_admin_server::InstanceAdmin;
use toji_proto::google::spanner::admin::instance::v1::*;
use tonic::Request;

use super::{Filter, Pager, check_labels};
use crate::status::{Reply, reply, unimplemented_methods};
use crate::{Api, Services, time};

/// Configurations differ only in name. The second is the one that scripts for Google's emulator use.
const CONFIGS: [&str; 2] = ["default", "emulator-config"];
const UNITS_PER_NODE: u32 = 1000;

fn config(project: &str, id: &str) -> InstanceConfig {
    InstanceConfig {
        name: format!("{project}/instanceConfigs/{id}"),
        display_name: id.into(),
        state: instance_config::State::Ready.into(),
        ..InstanceConfig::default()
    }
}

fn find_configs(request: &ListInstanceConfigsRequest) -> Result<ListInstanceConfigsResponse> {
    PROJECT.check(&request.parent)?;
    let pager = Pager::new(request.page_size, &request.page_token)?;
    let configs = CONFIGS.iter().map(|id| config(&request.parent, id));
    let mut instance_configs =
        configs.filter(|config| *config.name > *pager.page().after).collect();
    let next_page_token = pager.cut(&mut instance_configs, |config: &InstanceConfig| &config.name);
    Ok(ListInstanceConfigsResponse { instance_configs, next_page_token })
}

fn find_config(name: &str) -> Result<InstanceConfig> {
    INSTANCE_CONFIG.check(name)?;
    let id = CONFIGS.iter().find(|id| **id == names::id(name));
    Ok(config(names::parent(name), id.ok_or_else(|| INSTANCE_CONFIG.not_found(name))?))
}

/// The size that a request asks for, in either unit.
fn processing_units(node_count: i32, processing_units: i32) -> Result<u32> {
    let by_nodes = i64::from(node_count) * i64::from(UNITS_PER_NODE);
    let units = if processing_units == 0 { by_nodes } else { processing_units.into() };
    let is_step = units % if units < 1000 { 100 } else { 1000 } == 0;
    match i32::try_from(units) {
        Ok(1..) if is_step && (node_count == 0 || by_nodes == units) => Ok(units as u32),
        _ => Err(Error::invalid(
            "Give either a positive node_count, or processing_units in steps of 100 up to 1000 and of 1000 from there",
        )),
    }
}

/// Sets the fields that `paths` name.
fn update(
    instance: &mut database::Instance,
    wire: &Instance,
    paths: &[impl AsRef<str>],
) -> Result<()> {
    let names = |field: &str| paths.iter().any(|path| path.as_ref() == field);
    for path in paths {
        match path.as_ref() {
            "display_name" => instance.display_name = wire.display_name.clone(),
            "edition" => instance.edition = wire.edition,
            "labels" => {
                instance.labels = check_labels(&wire.labels).map(|()| wire.labels.clone())?
            }
            "node_count" | "processing_units" => {
                let given = |field, value| if names(field) { value } else { 0 };
                let (nodes, units) = (
                    given("node_count", wire.node_count),
                    given("processing_units", wire.processing_units),
                );
                instance.processing_units = processing_units(nodes, units)?;
            }
            "config" if wire.config == instance.config => {}
            "autoscaling_config" if wire.autoscaling_config.is_none() => {}
            "autoscaling_config" => {
                return Err(Error::unimplemented(
                    "autoscaling_config; set spec.autoscaling in the Kubernetes Instance",
                ));
            }
            other => {
                return Err(Error::invalid(format!(
                    "The field {other} of an instance cannot be updated"
                )));
            }
        }
    }
    Ok(())
}

/// Keeps only the fields that a mask names.
fn mask(instance: Instance, paths: &[String]) -> Result<Instance> {
    let mut message = crate::json::to_dynamic(&instance);
    let descriptor = prost_reflect::ReflectMessage::descriptor(&message);
    if let Some(unknown) = paths.iter().find(|path| descriptor.get_field_by_name(path).is_none()) {
        return Err(Error::invalid(format!("An instance has no field {unknown}")));
    }
    for field in descriptor.fields().filter(|field| !paths.iter().any(|path| path == field.name()))
    {
        message.clear_field(&field);
    }
    Ok(message.transcode_to().expect("it came from this type"))
}

impl Services {
    /// The default instance has the real size, and every other the size that was asked for.
    fn with_real_size(&self, instance: &database::Instance) -> database::Instance {
        let mut instance = instance.clone();
        if instance.name == DEFAULT_INSTANCE {
            instance.config = config(names::parent(DEFAULT_INSTANCE), CONFIGS[0]).name;
            instance.processing_units = (self.config.processing_units)();
        }
        instance
    }

    pub(super) fn instance_to_wire(&self, instance: &database::Instance) -> Instance {
        let instance = self.with_real_size(instance);
        Instance {
            name: instance.name,
            config: instance.config,
            display_name: instance.display_name,
            node_count: (instance.processing_units / UNITS_PER_NODE) as i32,
            processing_units: instance.processing_units as i32,
            state: instance::State::Ready.into(),
            labels: instance.labels,
            instance_type: instance::InstanceType::Provisioned.into(),
            create_time: instance.created.map(time::to_wire),
            update_time: instance.updated.map(time::to_wire),
            edition: instance.edition,
            ..Instance::default()
        }
    }

    async fn describe_instance(&self, request: &GetInstanceRequest) -> Result<Instance> {
        let instance = self.instance_to_wire(&self.databases.instance(&request.name).await?);
        match request.field_mask.as_ref().filter(|mask| !mask.paths.is_empty()) {
            Some(field_mask) => mask(instance, &field_mask.paths),
            None => Ok(instance),
        }
    }

    async fn find_instances(
        &self,
        request: &ListInstancesRequest,
    ) -> Result<ListInstancesResponse> {
        let filter = Filter::parse(&request.filter, &["name", "display_name", "labels"])?;
        let pager = Pager::new(request.page_size, &request.page_token)?;
        let keep = |instance: &database::Instance| filter.accepts(&self.instance_to_wire(instance));
        let mut found = self.databases.instances(&request.parent, pager.page(), keep).await?;
        let next_page_token = pager.cut(&mut found, |instance| &instance.name);
        let instances = found.iter().map(|instance| self.instance_to_wire(instance)).collect();
        Ok(ListInstancesResponse { instances, next_page_token, unreachable: Vec::new() })
    }

    async fn new_instance(&self, request: CreateInstanceRequest) -> Result<database::Operation> {
        PROJECT.check(&request.parent)?;
        let name = format!("{}/instances/{}", request.parent, request.instance_id);
        let mut wire =
            request.instance.ok_or_else(|| Error::invalid("CreateInstance needs an instance"))?;
        if !wire.name.is_empty() && wire.name != name {
            return Err(Error::invalid(format!(
                "The instance's name must be {name}, or be left out"
            )));
        }
        if wire.default_backup_schedule_type() == instance::DefaultBackupScheduleType::Automatic {
            return Err(Error::unimplemented("backup schedules"));
        }
        if (wire.node_count, wire.processing_units) == (0, 0) {
            wire.node_count = 1;
        }
        let mut instance =
            database::Instance { name, config: wire.config.clone(), ..Default::default() };
        let fields = [
            "display_name",
            "edition",
            "labels",
            "node_count",
            "processing_units",
            "autoscaling_config",
        ];
        update(&mut instance, &wire, &fields)?;
        self.databases.create_instance(&instance).await
    }

    async fn change_instance(&self, request: UpdateInstanceRequest) -> Result<database::Operation> {
        let wire =
            request.instance.ok_or_else(|| Error::invalid("UpdateInstance needs an instance"))?;
        let paths = request.field_mask.map(|mask| mask.paths).filter(|paths| !paths.is_empty());
        let paths = paths.ok_or_else(|| Error::invalid("UpdateInstance needs a field_mask"))?;
        let change = |instance: &mut database::Instance| {
            *instance = self.with_real_size(instance);
            update(instance, &wire, &paths)?;
            (*instance == self.with_real_size(instance)).then_some(()).ok_or_else(|| {
                Error::precondition(
                    "To resize this instance, set spec.processingUnits in its Kubernetes resource: \
                     kubectl edit instances.toji.dev",
                )
            })
        };
        self.databases.update_instance(&wire.name, change).await
    }
}

#[tonic::async_trait]
impl InstanceAdmin for Api {
    async fn list_instance_configs(
        &self,
        request: Request<ListInstanceConfigsRequest>,
    ) -> Reply<ListInstanceConfigsResponse> {
        reply(find_configs(request.get_ref()))
    }

    async fn get_instance_config(
        &self,
        request: Request<GetInstanceConfigRequest>,
    ) -> Reply<InstanceConfig> {
        reply(find_config(&request.get_ref().name))
    }

    async fn list_instances(
        &self,
        request: Request<ListInstancesRequest>,
    ) -> Reply<ListInstancesResponse> {
        reply(self.find_instances(request.get_ref()).await)
    }

    async fn get_instance(&self, request: Request<GetInstanceRequest>) -> Reply<Instance> {
        reply(self.describe_instance(request.get_ref()).await)
    }

    async fn create_instance(&self, request: Request<CreateInstanceRequest>) -> Reply<Operation> {
        self.operation_reply(self.new_instance(request.into_inner()).await)
    }

    async fn update_instance(&self, request: Request<UpdateInstanceRequest>) -> Reply<Operation> {
        self.operation_reply(self.change_instance(request.into_inner()).await)
    }

    async fn delete_instance(&self, request: Request<DeleteInstanceRequest>) -> Reply<()> {
        reply(self.databases.delete_instance(&request.get_ref().name).await)
    }

    unimplemented_methods! {
        "IAM policies":
            set_iam_policy(iam::SetIamPolicyRequest) -> iam::Policy,
            get_iam_policy(iam::GetIamPolicyRequest) -> iam::Policy,
            test_iam_permissions(iam::TestIamPermissionsRequest) -> iam::TestIamPermissionsResponse;
        "custom instance configurations":
            create_instance_config(CreateInstanceConfigRequest) -> Operation,
            update_instance_config(UpdateInstanceConfigRequest) -> Operation,
            delete_instance_config(DeleteInstanceConfigRequest) -> (),
            list_instance_config_operations(ListInstanceConfigOperationsRequest)
                -> ListInstanceConfigOperationsResponse,
            move_instance(MoveInstanceRequest) -> Operation;
        "instance partitions":
            list_instance_partitions(ListInstancePartitionsRequest)
                -> ListInstancePartitionsResponse,
            get_instance_partition(GetInstancePartitionRequest) -> InstancePartition,
            create_instance_partition(CreateInstancePartitionRequest) -> Operation,
            delete_instance_partition(DeleteInstancePartitionRequest) -> (),
            update_instance_partition(UpdateInstancePartitionRequest) -> Operation,
            list_instance_partition_operations(ListInstancePartitionOperationsRequest)
                -> ListInstancePartitionOperationsResponse;
    }
}
