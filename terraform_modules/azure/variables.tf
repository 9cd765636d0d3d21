variable "settings" {
  description = "What only Azure needs."
  type = object({
    region = string
    zone   = optional(string)
    # By pool name, head and login.
    groups = map(object({
      infiniband    = bool
      image_to_find = optional(string) # an image key
      # Its own size first, and then its fallbacks'.
      sizes = list(object({ name = string, accelerated_networking = bool, proximity = bool }))
    }))
    # Where each nfs volume is attached to the head.
    luns = map(number)
    # Blob containers that nodes may use. No prefixes means the whole container.
    grants = map(object({
      bucket   = string # ACCOUNT/CONTAINER
      mode     = string # read or write
      prefixes = list(string)
    }))
    # What the head's identity must reach beyond the cluster's resource group, if it runs `watch`.
    watch = optional(object({
      # The bucket is ACCOUNT/CONTAINER.
      state        = optional(object({ bucket = string, key = string }))
      images       = list(string)     # resource ids
      image_group  = optional(string) # the resource group of `image build`
      reservations = list(string)
    }))
  })

  validation {
    condition     = contains(["1", "2", "3"], coalesce(var.settings.zone, "1"))
    error_message = "An Azure zone is 1, 2 or 3."
  }
}
