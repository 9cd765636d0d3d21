---
users_wanted: []
users_admin_keys: []
users_mounts: []
users_has_login: false
