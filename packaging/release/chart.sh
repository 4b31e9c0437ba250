#!/bin/bash
# The Helm chart, whose images are those of this version.
here=$(dirname "$0")
. "$here/../node/lib.sh"

"$STAGE_HELM/helm" lint --strict --set image.repository=example.org/edera "$here/../kubernetes"
"$STAGE_HELM/helm" package --version "$VERSION" --app-version "$VERSION" --destination "$OUT" "$here/../kubernetes"
install "$here/join-data.sh" "$OUT/edera-join-data"
