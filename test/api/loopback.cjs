// Preloaded into a program, this lets it connect only to 127.0.0.1, and notes each address in the file $CONNECTIONS.
const fs = require('node:fs')
const net = require('node:net')

const connect = net.Socket.prototype.connect
net.Socket.prototype.connect = function (...args) {
  const { host, port } = args.flat()[0]
  fs.appendFileSync(process.env.CONNECTIONS, `${host}:${port}\n`)
  if (host !== '127.0.0.1') throw new Error(`${host} is not loopback`)
  return connect.apply(this, args)
}
