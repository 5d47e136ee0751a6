//! What the API server itself refuses in a binding. The daemon does not rely on any of it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, JSONSchemaProps, ValidationRule,
};

/// What describes the group, and so can change only with it.
const OF_THE_GROUP: [&str; 3] = ["targetType", "ipAddressType", "vpcID"];
const ARN_PATTERN: &str =
    "^arn:aws[a-z-]*:elasticloadbalancing:[a-z0-9-]+:[0-9]{12}:targetgroup/[A-Za-z0-9-]+/[0-9a-z]+$";
/// The fields that `v1alpha1` lacks.
const SINCE_BETA: [&str; 4] = ["targetGroupProtocol", "nodeSelector", "ipAddressType", "vpcID"];

fn rule(rule: String, message: impl Into<String>) -> ValidationRule {
    ValidationRule { rule, message: Some(message.into()), ..Default::default() }
}

fn arn_rule() -> ValidationRule {
    rule(
        format!(
            "!has(self.targetGroupARN) || self.targetGroupARN == '' || self.targetGroupARN.matches('{ARN_PATTERN}')"
        ),
        "targetGroupARN must be like arn:aws:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID: copy it from AWS",
    )
}

fn rules() -> Vec<ValidationRule> {
    let is = |kind: &str| format!("has(self.targetType) && self.targetType == '{kind}'");
    let set = |field: &str| format!("has(self.{field}) && self.{field} != ''");
    let contradictions = [
        (format!("{} || {}", set("targetGroupARN"), set("targetGroupName")), "set targetGroupARN or targetGroupName"),
        (format!("!({} && has(self.nodeSelector))", is("ip")), "nodeSelector needs targetType instance"),
        (format!("!({} && {})", is("instance"), set("iamRoleArnToAssume")), "iamRoleArnToAssume needs targetType ip"),
        (
            format!(
                "!({} && has(self.targetGroupProtocol) && self.targetGroupProtocol in ['QUIC', 'TCP_QUIC'])",
                is("instance")
            ),
            "the QUIC protocols need targetType ip",
        ),
        (
            format!("!({}) || self.vpcID.matches('^vpc-([0-9a-f]{{8}}|[0-9a-f]{{17}}|[0-9a-f]{{32}})$')", set("vpcID")),
            "vpcID must be vpc- and 8, 17 or 32 lower-case hex digits",
        ),
    ];
    let changes = |field| format!("(has(oldSelf.{field}) && (!has(self.{field}) || self.{field} != oldSelf.{field}))");
    let moves = format!("{} || {}", changes("targetGroupARN"), changes("targetGroupName"));
    // A field that was left out may still be filled in, as a return to the other controller needs.
    let fixed = OF_THE_GROUP.map(|field| {
        let message = format!("{field} cannot change unless the binding names another group too");
        rule(format!("!{} || oldSelf.{field} == '' || {moves}", changes(field)), message)
    });
    contradictions.map(|(test, message)| rule(test, message)).into_iter().chain([arn_rule()]).chain(fixed).collect()
}

fn part<'a>(version: &'a mut CustomResourceDefinitionVersion, name: &str) -> Option<&'a mut JSONSchemaProps> {
    version.schema.as_mut()?.open_api_v3_schema.as_mut()?.properties.as_mut()?.get_mut(name)
}

/// Adds the rules, and the older version that manifests may still use.
pub fn complete(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let Some(beta) = crd.spec.versions.first_mut() else { return crd };
    let mut alpha = CustomResourceDefinitionVersion { name: "v1alpha1".into(), storage: false, ..beta.clone() };
    if let Some(spec) = part(beta, "spec") {
        spec.x_kubernetes_validations = Some(rules());
    }
    if let Some(spec) = part(&mut alpha, "spec") {
        spec.x_kubernetes_validations = Some(vec![arn_rule()]);
    }
    for (name, lacks) in [("spec", &SINCE_BETA[..]), ("status", &["conditions", "healthyTargets"])] {
        if let Some(fields) = part(&mut alpha, name).and_then(|part| part.properties.as_mut()) {
            fields.retain(|field, _| !lacks.contains(&field.as_str()));
        }
    }
    crd.spec.versions.push(alpha);
    crd
}
