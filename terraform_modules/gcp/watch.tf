# The head's service account when it runs `watch`. It can read the cluster and change nothing but the pools' nodes.

locals {
  watched = var.settings.watch != null
  state   = try(var.settings.watch.state, null)
  watcher = one(formatlist("serviceAccount:%s", google_service_account.watch[*].email))

  watch_roles = {
    read = {
      permissions = concat(
        formatlist("compute.%s.get", ["addresses", "disks", "firewalls", "images", "machineTypes", "networks", "projects", "resourcePolicies", "routers", "subnetworks", "zoneOperations", "zones"]),
        ["compute.firewalls.list", "compute.images.list", "file.instances.get"],
        ["iam.roles.get", "iam.serviceAccounts.get", "iam.serviceAccounts.getIamPolicy", "resourcemanager.projects.getIamPolicy"],
        # A condition cannot name these.
        ["compute.subnetworks.use", "compute.subnetworks.useExternalIp", "compute.resourcePolicies.use"],
      )
      names = []
    }
    # Not every machine of the project, since this shows their metadata.
    inspect = {
      permissions = ["compute.instances.get"]
      names       = ["zones/${local.zone}/instances/${local.prefix}-"]
    }
    launch = {
      permissions = concat(
        formatlist("compute.instances.%s", ["create", "delete", "setLabels", "setMetadata", "setServiceAccount", "setTags", "start"]),
        ["compute.disks.create", "compute.disks.setLabels", "compute.images.useReadOnly"],
      )
      names = concat(
        formatlist("zones/${local.zone}/%s/${local.prefix}-", ["instances", "disks"]),
        formatlist("global/images/%s", concat(["hpcstack-"], try(var.settings.watch.own_images, []))),
      )
    }
  }
  non_pool_names = flatten([
    for name in ["head", "login"] :
    formatlist("projects/${var.settings.project}/zones/${local.zone}/%s/${local.prefix}-${name}", ["instances", "disks"]) if contains(keys(var.nodes), name)
  ])
}

resource "google_service_account" "watch" {
  count = local.watched ? 1 : 0

  account_id   = "hpcstack-${var.cluster_id}-watch"
  display_name = "Head of the hpcstack cluster ${var.cluster_name}"
}

resource "google_project_iam_custom_role" "watch" {
  for_each = toset(local.watched ? keys(local.watch_roles) : [])

  role_id     = "hpcstack_${var.cluster_id}_${each.key}"
  title       = "hpcstack watch: ${each.key}"
  permissions = local.watch_roles[each.key].permissions
}

resource "google_project_iam_member" "watch" {
  for_each = google_project_iam_custom_role.watch

  project = var.settings.project
  role    = each.value.name
  member  = local.watcher

  dynamic "condition" {
    for_each = each.key == "read" ? [] : [local.watch_roles[each.key].names]
    content {
      title = "hpcstack-${var.cluster_id}"
      expression = join(" && ", concat(
        ["(${join(" || ", formatlist("resource.name.startsWith('projects/${var.settings.project}/%s')", condition.value))})"],
        each.key == "launch" ? formatlist("resource.name != '%s'", local.non_pool_names) : [],
      ))
    }
  }
}

# To give new nodes their identity.
resource "google_service_account_iam_member" "watch" {
  count = local.watched ? length(google_service_account.nodes) : 0

  service_account_id = google_service_account.nodes[0].name
  role               = "roles/iam.serviceAccountUser"
  member             = local.watcher
}

# A refresh reads each bucket's grants, and the bucket may be in another project.
resource "google_storage_bucket_iam_member" "review" {
  for_each = toset([for grant in local.grants : grant.bucket if local.watched])

  bucket = each.key
  role   = "roles/iam.securityReviewer"
  member = local.watcher
}
