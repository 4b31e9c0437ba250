#!/bin/bash
# The layer that adds Jupyter's kernel and the libraries for data to the image of the template base.
# The whole tree stays in $OUT/root, where the next stage and the interpreter's tests run Python.
here=$(dirname "$0")
. "$here/../node/lib.sh"
. "$here/../release/machine.sh"
. "$here/layer.sh"

root=$OUT/root
begin_layer "$root"
# matplotlib needs either munkres or SciPy, which is far larger. Without OpenBLAS, numpy gets a slow reference library.
add_packages "$root" python3-{ipykernel,jupyter-client,tornado,numpy,pandas,matplotlib,munkres} libopenblas0-pthread
# matplotlib would otherwise index the fonts at its first use.
within "$root" runuser -u user -- python3 -c 'import matplotlib.font_manager'
end_layer "$root"
