// Package ledger keeps the node's reservations.
package ledger
