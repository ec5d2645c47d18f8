// A server that answers with JSON. It prints its address, on loopback.
const server = require("node:http").createServer((request, response) => {
  response.end(JSON.stringify(Array.from({ length: 50 }, (_, id) => ({ id, path: request.url, time: new Date() }))));
});
server.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${server.address().port}`));
